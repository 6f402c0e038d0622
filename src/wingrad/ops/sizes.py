"""Sizes and axes as users write them, turned into the tuples that ops take as attributes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from wingrad.core.dim import Dim, known
from wingrad.core.spec import Shape, canonical_axis
from wingrad.errors import ArgumentError, DTypeError, ShapeError

Sizes = int | Sequence[int]

_Item = TypeVar("_Item")


def as_size(value: Any) -> Any:
    """A Python int for any kind of integer. A Dim stays as it is."""
    if type(value) is int or isinstance(value, Dim):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"expected an integer, not {value!r}; convert it with int()") from None


def as_sizes(*sizes: Sizes) -> Shape:
    """One tuple for both `f(2, 3)` and `f((2, 3))`."""
    return listed_sizes(sizes)


def listed_sizes(sizes: tuple[Any, ...]) -> Shape:
    """`as_sizes`, for arguments that are packed already."""
    for size in sizes:
        if type(size) is not int:
            if len(sizes) == 1 and isinstance(size, (tuple, list, range)):
                sizes = tuple(size)
            return sizes if {int}.issuperset(map(type, sizes)) else tuple(map(as_size, sizes))
    return sizes


def size_per_axis(name: str, sizes: Sizes, rank: int) -> Shape:
    """The argument `name`, given once for all of `rank` axes or once for each."""
    result = as_sizes(sizes)
    if len(result) not in (1, rank):
        raise ArgumentError(f"{name} needs one number, or one for each of {rank} axes, not {sizes}")
    return result * (rank // len(result))


def distinct_axes(dims: Sizes, ndim: int) -> tuple[int, ...]:
    """`dims` counted from the front, in their own order."""
    axes = tuple([canonical_axis(dim, ndim) for dim in as_sizes(dims)])
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"the dimensions {dims} name one dimension twice")
    return axes


def existing_axis(name: str, dim: int, ndim: int) -> int:
    """`canonical_axis` for the function `name`, which has no meaning for a scalar."""
    if not ndim:
        raise ShapeError(f"{name} needs a tensor with a dimension; add one with .unsqueeze(0)")
    return canonical_axis(as_size(dim), ndim)


def below(size: int, limit: int) -> bool:
    """Whether `size` is certain to be less than `limit`."""
    excess = size - limit
    return not isinstance(excess, Dim) and excess < 0


def require_sizes(shape: Shape) -> None:
    if any(below(size, 0) for size in shape):
        raise ShapeError(f"sizes cannot be negative, as in {shape}")


def require_stretches(small: Shape, large: Shape) -> None:
    """`small` broadcasts to `large`, as far as their sizes are known."""
    require_sizes(small + large)
    pairs = zip(reversed(small), reversed(large), strict=False)
    if len(small) > len(large) or any(known(a, b) and a not in (1, b) for a, b in pairs):
        raise ShapeError(
            f"{small} does not stretch to {large}: counted from the last dimension, "
            "each size must be the same or 1"
        )


def replaced(items: tuple[_Item, ...], position: int, *new: _Item) -> tuple[_Item, ...]:
    """`items` with the one at `position` replaced by any number of others."""
    return (*items[:position], *new, *items[position + 1 :])
