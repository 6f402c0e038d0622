"""`wingrad train`: from photos, texts or masks to a model to ship."""

from wingrad.recipes.fitting import Report
from wingrad.recipes.pipeline import train
from wingrad.recipes.task import Settings

__all__ = ["Report", "Settings", "train"]
