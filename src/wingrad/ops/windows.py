"""The geometry of a window that slides over the last axes of a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from wingrad.core.dim import deferred
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.sizes import below

Region = tuple[EllipsisType | slice, ...]


class Window(NamedTuple):
    """Each field but the last has an entry for each spatial axis."""

    kernel: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]  # (before, after)
    dilation: Shape
    ceil_mode: bool  # whether a last window may hang over the end of the padding

    @property
    def rank(self) -> int:
        return len(self.kernel)


def ceil_mode_count(room: int, stride: int, end: int) -> int:
    """How many windows there are if the last may overhang, but must start before `end`."""
    count = -(-room // stride) + 1
    return count - 1 if (count - 1) * stride >= end else count


def output_size(window: Window, axis: int, size: int) -> int:
    """How many places `window` takes along its spatial axis `axis`, which has `size` entries."""
    (before, after), stride = window.padding[axis], window.stride[axis]
    room = before + size + after - (window.kernel[axis] - 1) * window.dilation[axis] - 1
    if window.ceil_mode:
        count: int = deferred(ceil_mode_count, room, stride, before + size)
        return count
    return room // stride + 1


def output_shape(window: Window, shape: Shape) -> Shape:
    """The shape that pooling gives an input of `shape`."""
    leading, sizes = shape[: -window.rank], shape[-window.rank :]
    if any(below(size, 1) for size in sizes):
        raise ShapeError(f"the pooled dimensions {sizes} cannot be empty")
    if any(below(value, 1) for value in (*window.kernel, *window.stride, *window.dilation)):
        raise ArgumentError(f"the kernel, stride and dilation must be positive in {window}")
    counts = tuple(output_size(window, axis, size) for axis, size in enumerate(sizes))
    if any(below(count, 1) for count in counts):
        raise ShapeError(
            f"{window} does not fit into {sizes}; use a smaller kernel or more padding"
        )
    return leading + counts


def without_overhang(window: Window, shape: Shape) -> Window:
    """The same windows, with padding wherever `ceil_mode` lets the last one overhang."""
    counts, sizes = output_shape(window, shape)[-window.rank :], shape[-window.rank :]
    padding = []
    for axis, (before, _) in enumerate(window.padding):
        last_start = (counts[axis] - 1) * window.stride[axis] - before
        end = last_start + (window.kernel[axis] - 1) * window.dilation[axis] + 1
        padding.append((before, deferred(max, end - sizes[axis], 0)))
    return window._replace(padding=tuple(padding), ceil_mode=False)


def average_divisors(window: Window, axis: int, size: int, count_include_pad: bool) -> Array:
    """For each output along a spatial axis, how many entries its average counts.

    A window's divisor is the product of these over the axes. What overhangs the padding under
    `ceil_mode` never counts.
    """
    before, after = window.padding[axis]
    starts = np.arange(output_size(window, axis, size)) * window.stride[axis] - before
    positions = starts[:, None] + np.arange(window.kernel[axis]) * window.dilation[axis]
    low, high = (-before, size + after) if count_include_pad else (0, size)
    divisors: Array = ((positions >= low) & (positions < high)).sum(1)
    return divisors


def _axis_taps(window: Window, axis: int, size: int) -> Iterator[tuple[slice, slice]]:
    stride, count = window.stride[axis], output_size(window, axis, size)
    for tap in range(window.kernel[axis]):
        offset = tap * window.dilation[axis] - window.padding[axis][0]
        first, last = max(0, -(offset // stride)), min(count - 1, (size - 1 - offset) // stride)
        if first <= last:
            inputs = slice(first * stride + offset, last * stride + offset + 1, stride)
            yield slice(first, last + 1), inputs


def taps(window: Window, shape: Shape) -> Iterator[tuple[Region, Region]]:
    """Each position in the kernel, in row-major order, as a region of outputs and one of inputs.

    Those are the outputs for which the position is not padding, and the entries that it reads.
    """
    sizes = shape[-window.rank :]
    for pairs in product(*(_axis_taps(window, axis, size) for axis, size in enumerate(sizes))):
        outputs, inputs = zip(*pairs, strict=True)
        yield (..., *outputs), (..., *inputs)
