"""Operators that make a tensor from attributes or from a shape."""

from __future__ import annotations

import numpy as np

from wingrad.core.dtype import as_dtype
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.onnx.numbers import numbers, sizes_tensor
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size
from wingrad.ops.creation import full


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


@importer("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    sizes, dtype = numbers(shape), as_dtype(fill.dtype)
    require_size(sizes, dtype)
    return full(sizes, fill.item(), dtype=dtype)


@importer("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes_tensor(x.shape[start:end])


@importer("Size")
def size(x: Tensor) -> Tensor:
    return sizes_tensor([x.numel()]).reshape(())
