"""Reducing a failure to a minimal graph and input that fail in the same way."""

from wingrad.check.shrink.graphs import window
from wingrad.check.shrink.search import Failure, Shrinker

__all__ = ["Failure", "Shrinker", "window"]
