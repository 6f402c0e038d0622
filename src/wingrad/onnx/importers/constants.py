"""Operators that make a tensor from attributes or from a shape."""

from __future__ import annotations

import math
import operator

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.dim import deferred, known, suppose
from wingrad.core.dispatch import apply
from wingrad.core.dtype import as_dtype, float64, int64
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx import numbers
from wingrad.onnx.numbers import sizes_tensor
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size, working_dtype
from wingrad.ops.creation import ARANGE, arange, full


@importer("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Tensor:
    for array in (value, sparse_value):
        if array is not None:
            return from_array(array)
    if value_int is not None or value_ints is not None:
        return from_array(np.array(value_ints if value_int is None else value_int, np.int64))
    return from_array(np.array(value_floats if value_float is None else value_float, np.float32))


@importer("ConstantOfShape", settings=(0,))
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    if fill.size != 1:
        raise ShapeError(f"the value must have one element, not {fill.size}")
    sizes, dtype = numbers.sizes(shape), as_dtype(fill.dtype)
    require_size(sizes, dtype)
    return full(sizes, fill.item(), dtype=dtype)


@importer("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes_tensor(x.shape[start:end])


@importer("Size")
def size(x: Tensor) -> Tensor:
    return sizes_tensor([x.numel()]).reshape(())


@importer("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """`stash_type` is the least precision in which to count, and `arange` counts in 64 bits."""
    first, end, step = (numbers.symbolic(each.reshape(()))[0] for each in (start, limit, delta))
    if known(first, end, step):
        require_size([_count(first, end, step)], start.dtype)
        return arange(
            first, max(first, end) if step > 0 else min(first, end), step, dtype=start.dtype
        )
    if not (known(step) and step > 0 and all(map(numbers.is_whole, (first, end, step)))):
        counts = arange(
            deferred(_count, first, end, step),
            dtype=float64 if start.is_floating_point() else int64,
        )
        return (counts * delta.reshape(()) + start.reshape(())).to(start.dtype)
    first, end, step = (int(each) if known(each) else each for each in (first, end, step))
    count = (end - first + step - 1) // step
    if not (numbers.is_size(count) or suppose(operator.ge, count, 0)):
        count = deferred(max, count, 0)
    return apply(ARANGE, shape=(count,), dtype=start.dtype, device=CPU, start=first, step=step)


def _count(first: float, end: float, step: float) -> int:
    if step == 0 or not math.isfinite((end - first) / step):
        raise ArgumentError(f"no range leads from {first} to {end} in steps of {step}")
    return max(math.ceil((end - first) / step), 0)


@importer("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.ndim != 2:
        raise ShapeError(f"the input must be a matrix, not of the shape {x.shape}")
    rows, columns = map(arange, x.shape)
    on_diagonal = columns - rows.unsqueeze(1) == k
    return on_diagonal.to(x.dtype if dtype is None else working_dtype(dtype))
