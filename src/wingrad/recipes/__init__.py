"""`wingrad train`: from a folder of photos or a table of sentences to a model to ship."""

from wingrad.recipes.pipeline import Report, train
from wingrad.recipes.task import Settings

__all__ = ["Report", "Settings", "train"]
