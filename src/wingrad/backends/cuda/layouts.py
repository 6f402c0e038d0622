"""The arithmetic of strides, which are counted in elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from wingrad.core.spec import Shape

Strides = tuple[int, ...]


class Layout(NamedTuple):
    shape: Shape
    strides: Strides


@lru_cache(maxsize=4096)
def dense(shape: Shape, order: Shape | None = None) -> Layout:
    """Without gaps. `order` lists the axes from the slowest to the fastest."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * max(shape[axis], 1)
    return Layout(shape, tuple(strides))


def channels_last(shape: Shape) -> Layout:
    return dense(shape, (0, *range(2, len(shape)), 1))


@lru_cache(maxsize=4096)
def order_of(layout: Layout) -> Shape:
    """The axes from the slowest to the fastest. Those without a say keep their places."""
    shape, strides = layout
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


@lru_cache(maxsize=4096)
def are_alike(first: Layout, second: Layout) -> bool:
    """Whether two layouts of one shape put each element in the same place."""
    return all(a == b or size == 1 for size, a, b in zip(*first, second.strides, strict=True))


def is_dense(layout: Layout) -> bool:
    return are_alike(layout, dense(layout.shape, order_of(layout)))


def stretched(layout: Layout, shape: Shape) -> Layout:
    own = (stride if size != 1 else 0 for size, stride in zip(*layout, strict=True))
    return Layout(shape, (*[0] * (len(shape) - len(layout.shape)), *own))


@lru_cache(maxsize=4096)
def like(shape: Shape, *models: Layout) -> Layout:
    """Dense, in the order of the first of `models` that spans the most of `shape`."""

    def extent(layout: Layout) -> int:
        return sum(size > 1 and stride != 0 for size, stride in zip(*layout, strict=True))

    fitting = [m if len(m.shape) == len(shape) else stretched(m, shape) for m in models]
    return dense(shape, order_of(max(fitting, key=extent))) if models else dense(shape)


@lru_cache(maxsize=4096)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """None where that takes a copy."""
    if 0 in shape:
        return dense(shape)
    try:  # NumPy knows the rule, and reads no element to apply it
        view = as_strided(np.empty(1, np.uint8), *layout).reshape(shape, copy=False)
    except ValueError:
        return None
    return Layout(shape, view.strides)


def indexed(layout: Layout, key: Sequence[int | slice | None]) -> tuple[int, Layout]:
    """The offset and the layout of what NumPy's basic indexing selects."""
    offset, shape, strides, axes = 0, [], [], zip(*layout, strict=True)
    for item in key:
        size, stride = (1, 0) if item is None else next(axes)
        if isinstance(item, int):
            offset += range(size)[item] * stride
            continue
        chosen = range(size)[item or slice(None)]
        offset += chosen.start * stride if chosen else 0
        shape.append(len(chosen))
        strides.append(stride * chosen.step if len(chosen) > 1 else stride)
    for size, stride in axes:
        shape.append(size)
        strides.append(stride)
    return offset, Layout(tuple(shape), tuple(strides))
