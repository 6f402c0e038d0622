"""Specs with layouts: where a tensor will lie when its kernels run.

Sizes, strides and offsets may be Dims. Transposes, slices and most reshapes are other views of the
same buffer, and cost nothing when the program runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from wingrad.core.dim import Dim, deferred, equal, known
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape, Spec
from wingrad.errors import ShapeError
from wingrad.ops.slicing import WHOLE, Key, Span, out_of_range, sliced_shape

Order = tuple[int, ...]  # axes, from the outermost in memory to the innermost


class Source(IntEnum):
    """Where a buffer's memory comes from. csrc/runtime/program.h has the same."""

    ARENA = 0
    OUTPUT = 1  # a block of its own, which outlasts the run
    KEPT = 2  # an array that serves many runs, such as a weight
    GIVEN = 3  # an array that each run brings
    HOST = 4  # an array that Python makes during the run


@dataclass(eq=False, slots=True)
class Buffer:
    source: Source
    dtype: DType
    shape: Shape
    strides: Shape
    is_donated: bool = False  # a given array that a result may take the place of
    first: int = -1  # the launches that use it
    last: int = -1

    @property
    def size(self) -> int:
        return prod(self.shape)

    def view(self) -> View:
        return View(self, self.shape, self.strides)


class View(NamedTuple):
    """The strides and the offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.buffer.dtype)

    @property
    def is_whole(self) -> bool:
        return self == self.buffer.view()

    def is_adjacent_along(self, axis: int) -> bool:
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def is_dense(self, order: Order | None = None) -> bool:
        """Whether it is one run of memory with its axes in `order`, by default row-major."""
        pairs = zip(self.strides, dense_strides(self.shape, order), self.shape, strict=True)
        return all(own == wanted or size == 1 for own, wanted, size in pairs)

    def permuted(self, *axes: int) -> View:
        shape, strides = (tuple([each[i] for i in axes]) for each in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def narrowed(self, axis: int, start: int, length: int) -> View:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return View(self.buffer, shape, self.strides, self.offset + start * self.strides[axis])

    def sliced(self, key: Key) -> View:
        axes, offset, strides = enumerate(zip(self.shape, self.strides, strict=True)), 0, []
        for item in key:
            if item is None:
                strides.append(0)
                continue
            axis, (size, stride) = next(axes)
            if isinstance(item, Span):
                offset += stride * _first_of(item, size)
                strides.append(stride * item.step)
            else:
                offset += stride * deferred(_position, item, axis, size)
        strides += [stride for _, (_, stride) in axes]
        return View(self.buffer, sliced_shape(self.shape, key), (*strides,), self.offset + offset)

    def on_planes(self, rows: Span, columns: Span) -> View:
        """Some of the pixels of (batch, channels, height, width), or of each slice of a volume."""
        return self.sliced((*[WHOLE] * (self.ndim - 2), rows, columns))

    def broadcast_to(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        added = len(shape) - self.ndim
        strides = [0] * added
        for size, stride, wanted in zip(self.shape, self.strides, shape[added:], strict=True):
            is_kept = size != 1 and equal(size, wanted)
            if not (is_kept or equal(size, 1)):
                raise ShapeError(f"the size {int(size)} does not stretch to {int(wanted)}")
            strides.append(stride if is_kept else 0)
        return View(self.buffer, shape, (*strides,), self.offset)

    def reshaped(self, shape: Shape) -> View | None:
        """None where that takes a copy."""
        if shape == self.shape:
            return self
        runs: list[tuple[int, int]] = []  # a size and a stride, the innermost first
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and stride == prod(runs[-1]):
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            elif size != 1:
                runs.append((size, stride))
        strides, taken, runs = [], 1, runs or [(1, 1)]
        for size in shape[::-1]:
            if runs[1:] and taken == runs[0][0]:
                runs, taken = runs[1:], 1
            strides.append(taken * runs[0][1])
            taken *= size
        if runs[1:] or not equal(taken, runs[0][0]):
            return None
        return View(self.buffer, shape, (*strides[::-1],), self.offset)

    def planar(self) -> View:
        """A sequence as an image of height 1. Images and volumes stay as they are."""
        return self if self.ndim >= 4 else self.sliced((WHOLE, WHOLE, None))


def _position(index: int, axis: int, size: int) -> int:
    if not -size <= index < size:
        raise out_of_range(index, axis, size)
    return index % size


def _first_of(span: Span, size: int) -> int:
    if span.start in (None, 0) and known(span.step) and span.step > 0:
        return 0
    return deferred(_span_start, size, span.start, span.step)  # type: ignore[no-any-return]


def _span_start(size: int, start: int | None, step: int) -> int:
    return range(size)[start::step].start


def dense_strides(shape: Shape, order: Order | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def channels_last(ndim: int) -> Order:
    return (0, *range(2, ndim), 1)


def _magnitude(stride: Any) -> int:
    """Enough to rank strides by."""
    if not isinstance(stride, Dim):
        return abs(int(stride))
    return abs(sum(count << 10 * len(monomial) for monomial, count in stride.terms.items()))


def order_of_strides(shape: Shape, strides: Sequence[int]) -> Order:
    """An axis of size 1 has no place of its own, and gets that of a usual order if one fits."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    long.sort(key=lambda axis: -_magnitude(strides[axis]))
    for usual in (tuple(range(len(shape))), channels_last(len(shape))):
        if [axis for axis in usual if shape[axis] != 1] == long:
            return usual
    return (*(axis for axis, size in enumerate(shape) if size == 1), *long)


def order_of(*views: View) -> Order:
    """The order for a result of the views' shape: channels-last and the like win over plain."""
    plain = tuple(range(views[0].ndim))
    for view in views:
        is_full = all(a != 0 or n == 1 for a, n in zip(view.strides, view.shape, strict=True))
        if is_full and (order := order_of_strides(view.shape, view.strides)) != plain:
            return order
    return plain
