"""What model code says to `torch.compile`, with the meaning that it has in eager mode.

`wg.compile` runs the Python at every call, so code need not take another way for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from wingrad import pytorch

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
]

_Value = TypeVar("_Value")


def is_compiling() -> bool:
    """False, even inside `wg.compile` and `wg.onnx.export`."""
    return False


def allow_in_graph(fn: _Value) -> _Value:
    """A decorator that only PyTorch's compiler heeds. It leaves the function as it is."""
    return fn


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Leaves the function as it is, so `wg.compile` traces it like any other."""
    return allow_in_graph if fn is None else fn


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check(cond: object, message: Callable[[], str] | None = None) -> None:
    if not cond:
        raise RuntimeError(message() if message else "the condition of _check is false")


is_dynamo_compiling = is_exporting = is_compiling
assume_constant_result = allow_in_graph

pytorch.mirror(__name__)
