"""Allocation of results, and the memory layouts that the native kernels take."""

from __future__ import annotations

from functools import lru_cache
from math import prod

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.core.dtype import float32
from wingrad.core.op import Array
from wingrad.core.spec import Shape, Spec

Order = tuple[int, ...]  # axes, from the outermost in memory to the innermost


def are_native(*specs: Spec) -> bool:
    """Whether the native kernels take these tensors. The reference kernels serve the others."""
    return all(spec.dtype is float32 and 0 not in spec.shape for spec in specs)


def channels_last_order(ndim: int) -> Order:
    return (0, *range(2, ndim), 1)


@lru_cache(maxsize=1024)
def _order(shape: Shape, strides: Shape) -> Order:
    # The stride of an axis of size 1 means nothing, so such an axis goes first.
    return tuple(sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -abs(strides[axis]))))


def order_of(*arrays: Array) -> Order:
    """The order for a result of the arrays' shape: channels-last and the like win over plain."""
    whole = [array for array in arrays if 0 not in array.strides] or [arrays[0]]
    chosen = next((array for array in whole if not array.flags.c_contiguous), whole[0])
    return _order(chosen.shape, chosen.strides)


@lru_cache(maxsize=1024)
def _placement(shape: Shape, order: Order) -> tuple[int, Shape, Order]:
    inverse = tuple(order.index(axis) for axis in range(len(order)))
    return prod(shape), tuple(shape[axis] for axis in order), inverse


def empty(shape: Shape, order: Order | None = None) -> Array:
    """A dense float32 array from the pool."""
    if order is None:
        return _native.allocate(prod(shape)).reshape(shape)
    size, physical, inverse = _placement(shape, order)
    return _native.allocate(size).reshape(physical).transpose(inverse)


def empty_channels_last(shape: Shape) -> Array:
    return empty(shape, channels_last_order(len(shape)))


@lru_cache(maxsize=1024)
def _copy_axes(shape: Shape, source: Shape, target: Shape) -> tuple[Order, Shape] | None:
    """A transposition and reshape that bring a copy to the native kernel's four dimensions."""
    order = _order(shape, target)
    merged: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        outer = merged[-1][-1] if merged else None
        if outer is not None and all(s[outer] == s[axis] * shape[axis] for s in (source, target)):
            merged[-1].append(axis)
        else:
            merged.append([axis])
    if not merged or len(merged) > 4 or target[merged[-1][-1]] != 4:
        return None
    # Where the source is contiguous along another axis, that one goes last but one.
    merged[:-1] = sorted(merged[:-1], key=lambda axes: source[axes[-1]] == 4)
    sizes = tuple(prod(shape[axis] for axis in axes) for axes in merged)
    if len(sizes) == 1:
        rows = next(rows for rows in (4096, 512, 128, 1) if sizes[0] % rows == 0)
        sizes = (rows, sizes[0] // rows)
    ones = [axis for axis in order if shape[axis] == 1]
    return (*ones, *(axis for axes in merged for axis in axes)), (1,) * (4 - len(sizes)) + sizes


def copy_into(target: Array, source: Array) -> Array:
    """`target[...] = source`, on all threads, for equal shapes."""
    is_worthwhile = source.size >= 4096 and source.flags.aligned
    axes = _copy_axes(source.shape, source.strides, target.strides) if is_worthwhile else None
    if axes is None:
        target[...] = source
    else:
        order, shape = axes
        _native.copy(source.transpose(order).reshape(shape), target.transpose(order).reshape(shape))
    return target


def flat(array: Array, order: Order | None = None) -> Array:
    """The values as one run of memory in `order`: a view if they lie so already, else a copy."""
    if order is not None:
        array = array.transpose(order)
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = copy_into(empty(array.shape), array)
    return array.reshape(-1)


def rows(array: Array) -> Array:
    """(batch, channels, ...) as a matrix with a column for each channel. Rows may lie apart."""
    if array.strides[1] == 4 and array.flags.aligned:
        return array.transpose(channels_last_order(array.ndim)).reshape(-1, array.shape[1])
    return flat(array, channels_last_order(array.ndim)).reshape(-1, array.shape[1])


def planar(array: Array) -> Array:
    """A sequence as an image of height 1."""
    return array if array.ndim == 4 else array[:, :, None]


def planar_pair(values: Shape, first: int) -> tuple[int, int]:
    """One value for each axis of `planar`, where `first` is for the added one."""
    return (values[0], values[1]) if len(values) == 2 else (first, values[0])


def images(array: Array) -> Array:
    """`planar`, with the channels adjacent in memory. The other strides may be anything."""
    if (array.strides[1] != 4 and array.shape[1] > 1) or not array.flags.aligned:
        array = copy_into(empty_channels_last(array.shape), array)
    return planar(array)


def partial_sums(values: int, results: int) -> Array:
    """Room for each thread's share of a reduction of `values` numbers to `results`."""
    return np.empty((min(2 * _native.thread_count(), 1 + values // 16384), results))
