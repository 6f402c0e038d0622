"""Operators that make a tensor from attributes or from a shape."""

from __future__ import annotations

import math

import numpy as np

from wingrad.core.dim import known
from wingrad.core.dtype import as_dtype
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.numbers import integers, number, sizes_tensor
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size, working_dtype
from wingrad.ops.creation import arange, full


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
    sizes, dtype = integers(shape), as_dtype(fill.dtype)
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
    first, end, step = map(number, (start, limit, delta))
    if known(first, end, step):
        if step == 0 or not math.isfinite((end - first) / step):
            raise ArgumentError(f"no range leads from {first} to {end} in steps of {step}")
        end = max(first, end) if step > 0 else min(first, end)
        require_size([int((end - first) / step)], start.dtype)
    return arange(first, end, step, dtype=start.dtype)


@importer("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.ndim != 2:
        raise ShapeError(f"the input must be a matrix, not of the shape {x.shape}")
    rows, columns = map(arange, x.shape)
    on_diagonal = columns - rows.unsqueeze(1) == k
    return on_diagonal.to(x.dtype if dtype is None else working_dtype(dtype))
