"""Sums, products and extrema over axes."""

from __future__ import annotations

from functools import partial

import numpy as np

from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import SUM, Fold
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.spec import Shape
from wingrad.ops import reductions as ops
from wingrad.ops.movement import SUM_TO_SIZE

_LARGEST = Fold("T", "lowest<T>()", "x", "larger(a, b)")
_SMALLEST = Fold("T", "highest<T>()", "x", "smaller(a, b)")


def reduced(x: GpuArray, axes: Shape, dtype: object = None) -> GpuArray:
    """Room for one value in place of each slice along `axes`."""
    return x.new_like(tuple(1 if i in axes else size for i, size in enumerate(x.shape)), dtype)


def _reduce(
    fold: Fold, x: GpuArray, axes: Shape, keepdims: bool = True, dtype: object = None
) -> GpuArray:
    result = reduced(x, axes, dtype)
    fold(axes, x=x, y=Out(result))
    if keepdims:
        return result
    return result[tuple(0 if i in axes else slice(None) for i in range(x.ndim))]


largest = partial(_reduce, _LARGEST)

implements(ops.SUM)(partial(_reduce, SUM))
implements(ops.PROD)(partial(_reduce, Fold("Total<T>", "1", "x", "a * b")))
implements(ops.AMAX, ops.ANY)(largest)
implements(ops.AMIN, ops.ALL)(partial(_reduce, _SMALLEST))


def _position(is_largest: str, x: GpuArray, *, axis: int, keepdims: bool) -> GpuArray:
    join = f"better<{is_largest}>(a, b)"
    fold = Fold("Candidate<T>", "{0, -1}", "State{x, place}", join, "y = total.place;")
    return _reduce(fold, x, (axis,), keepdims, np.int64)


implements(ops.ARGMAX)(partial(_position, "true"))
implements(ops.ARGMIN)(partial(_position, "false"))


@implements(SUM_TO_SIZE)
def _sum_to_size(x: GpuArray, *, shape: Shape) -> GpuArray:
    aligned = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size != x.shape[axis])
    return (_reduce(SUM, x, axes) if axes else x).reshape(shape)
