"""The hints that models and scripts give to PyTorch's tracer. None of them changes a result."""

from types import SimpleNamespace
from typing import Any

from wingrad.compiler import allow_in_graph, assume_constant_result, disable, is_compiling

__all__ = ["allow_in_graph", "assume_constant_result", "disable", "is_compiling"]

config = SimpleNamespace()  # takes any setting


def _ignore(*args: Any, **options: Any) -> None:
    pass


graph_break = mark_dynamic = mark_static = mark_static_address = maybe_mark_dynamic = _ignore
