"""`wingrad quantize`: from a model and some samples to an int8 file."""

from wingrad.recipes.quantizing.options import Options
from wingrad.recipes.quantizing.pipeline import Result, quantize

__all__ = ["Options", "Result", "quantize"]
