"""The former name of `apply_rewrites`."""

from wingrad.graph.passes.rewrites import apply_rewrites as recognise_idioms

__all__ = ["recognise_idioms"]
