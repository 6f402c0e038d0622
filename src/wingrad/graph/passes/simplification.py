"""The former home of `simplify`."""

from wingrad.graph.passes.rewrites import simplify

__all__ = ["simplify"]
