"""What is known of a tensor without its values, and the checks that shape rules share."""

from __future__ import annotations

import operator
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from wingrad.core.device import CPU, Device
from wingrad.core.dim import deferred, known
from wingrad.core.dtype import DType
from wingrad.errors import DTypeError, IndexingError, ShapeError

Shape = tuple[int, ...]


class Spec(NamedTuple):
    """A tensor's shape, element type and device."""

    shape: Shape
    dtype: DType
    device: Device = CPU

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> Spec:
        return Spec(shape, self.dtype, self.device)

    def with_dtype(self, dtype: DType) -> Spec:
        return Spec(self.shape, dtype, self.device)

    def __str__(self) -> str:
        place = "" if self.device == CPU else f" on {self.device}"
        return f"{self.dtype.name}{self.shape}{place}"


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape to which all of `shapes` stretch, aligned at their last dimensions."""
    if len(distinct := set(shapes) - {()}) < 2:
        return distinct.pop() if distinct else ()
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = list(dict.fromkeys(size for size in sizes if size != 1)) or [1]
        fixed = [size for size in stretched if known(size)]
        if fixed:
            result.append(_broadcast(*fixed))
        else:
            result.append(deferred(_broadcast, *stretched) if stretched[1:] else stretched[0])
    return tuple(reversed(result))


def _broadcast(*sizes: int) -> int:
    first, *others = dict.fromkeys(size for size in sizes if size != 1) or [1]
    if others:
        raise ShapeError(
            f"sizes {first} and {others[0]} do not broadcast: counted from the last dimension, "
            "sizes must be equal or 1"
        )
    return first


def canonical_axis(axis: int, ndim: int) -> int:
    """`axis` counted from the front. As in PyTorch, a scalar has the axes 0 and -1."""
    bound = max(ndim, 1)
    if not -bound <= axis < bound:
        raise IndexingError(
            f"dimension {axis} is out of range for a tensor with {ndim} dimensions: "
            f"it must be in [{-bound}, {bound - 1}]"
        )
    return operator.index(axis) % bound


def require_same_dtype(first: Spec, *others: Spec) -> None:
    for other in others:
        if other.dtype is not first.dtype:
            raise DTypeError(
                f"the inputs must have one dtype, not {first.dtype.name} and {other.dtype.name}; "
                "cast one with .to(dtype)"
            )


def require_float(first: Spec, *others: Spec) -> None:
    """All the inputs have the same floating-point type."""
    require_same_dtype(first, *others)
    if not first.dtype.is_floating_point:
        raise DTypeError(f"the input must be floating-point, not {first.dtype.name}; use .float()")
