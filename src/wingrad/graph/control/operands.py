"""What `cond` and `while_loop` both do with the arguments that users give them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from numbers import Number
from typing import Any

import numpy as np

from wingrad.core.dim import differ
from wingrad.core.dtype import bool_
from wingrad.core.mode import Symbol, mode
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.graph.building.builder import Builder
from wingrad.graph.nested import Structure, unflatten
from wingrad.ops.creation import graph_of


def is_recording() -> bool:
    return isinstance(mode.recorder, Builder)


def graph_among(leaves: Iterable[Any]) -> AbstractContextManager[None]:
    """The graph of any of the tensors, for a call outside that graph's `with` block."""
    if mode.recorder is None:
        for leaf in leaves:
            if isinstance(leaf, Tensor) and isinstance(leaf._data, Symbol):
                return graph_of(leaf)
    return nullcontext()


def require_functions(owner: str, **functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(f"{owner} takes a function as {name!r}, not {function!r:.60}")


def as_operands(given: Any) -> tuple[Any, ...]:
    """A tuple or a list is passed unpacked, and anything else as the only argument."""
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def as_truth(given: Any, what: str) -> Tensor | bool:
    """A bool, or a tensor of one without dimensions."""
    if isinstance(given, Number | np.bool_):
        return bool(given)
    if not isinstance(given, Tensor):
        raise DTypeError(f"{what} must be a bool or a tensor, not {type(given).__name__}")
    if any(differ(size, 1) for size in given.shape):
        raise ShapeError(
            f"{what} must have one element, and is a {given._spec}; reduce it with .any() or "
            ".all(), or choose element by element with wg.where"
        )
    scalar = given.reshape(()) if given.ndim else given
    return scalar if scalar.dtype is bool_ else scalar != 0


class _Shown(str):
    __repr__ = str.__str__


def outline(leaves: Iterable[Any], structure: Structure | None) -> str:
    """A nest of tensors, for an error message."""
    shown = (_Shown(x._spec) if isinstance(x, Tensor) else x for x in leaves)
    return f"{unflatten(structure, shown)!r:.200}"


def is_same_value(first: Any, second: Any) -> bool:
    """For leaves that are no tensors, which a graph cannot choose between."""
    is_plain = type(first) is type(second) and isinstance(first, Number | str)
    return first is second or (is_plain and first == second)
