"""What model code says to `torch.compile`, and what it asks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from wingrad import pytorch
from wingrad.core.mode import mode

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
    """Whether ops are being recorded, as by `wg.compile` or `wg.onnx.export`.

    Models then leave out their shortcuts that read a tensor's values.
    """
    return mode.recorder is not None


def is_exporting() -> bool:
    """False: `wg.onnx.export` needs no other code than `wg.compile` does."""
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


is_dynamo_compiling = is_compiling
assume_constant_result = allow_in_graph

pytorch.mirror(__name__)
