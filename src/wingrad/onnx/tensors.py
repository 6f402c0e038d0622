"""ONNX's element types and stored tensors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from wingrad.core.dim import require
from wingrad.core.dtype import DType, as_dtype, float16, float32, int8, uint8
from wingrad.core.op import Array
from wingrad.errors import DTypeError, FileError, ShapeError
from wingrad.onnx.files import read_external

# A few bytes of a file can ask for a tensor of any size.
MOST_TENSOR_BYTES = 4 << 30

_NIBBLES: dict[int, DType] = {TensorProto.INT4: int8, TensorProto.UINT4: uint8}  # two to a byte
# Wingrad computes in none of these. With each is a type that holds all its values.
NARROW_TYPES = _NIBBLES | {
    number: float32
    for name, number in TensorProto.DataType.items()
    if name.startswith(("BFLOAT16", "FLOAT8"))
}


def stored_dtype(element_type: int) -> DType:
    try:
        return as_dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except (DTypeError, KeyError):
        names = {number: name.lower() for name, number in TensorProto.DataType.items()}
        raise DTypeError(
            f"the element type {names.get(element_type, element_type)} is not supported"
        ) from None


def working_dtype(element_type: int) -> DType:
    """A float16 model is computed in float32, which has the fast kernels and is no less exact."""
    dtype = stored_dtype(element_type)
    return float32 if dtype is float16 else dtype


def require_size(shape: Sequence[int], dtype: DType, what: str = "the result") -> None:
    """Refuse a tensor whose shape the model dictates, before it is allocated."""
    require(_fits, what, dtype, *shape)


def _fits(what: str, dtype: DType, *shape: int) -> Literal[True]:
    if (size := prod(shape) * dtype.itemsize) > MOST_TENSOR_BYTES:
        raise ShapeError(
            f"{what}, a {dtype.name}{shape}, would take {size / 2**30:,.1f} GiB; the limit "
            f"for one tensor of an ONNX model is {MOST_TENSOR_BYTES >> 30} GiB"
        )
    return True


def to_array(tensor: TensorProto | SparseTensorProto, folder: str | None) -> Array:
    """The values in their working dtype. External data must lie inside `folder`."""
    if isinstance(tensor, SparseTensorProto):
        return _densified(tensor, folder)
    what = f"the tensor {tensor.name!r}"
    dtype = NARROW_TYPES.get(tensor.data_type) or working_dtype(tensor.data_type)
    if min(tensor.dims, default=0) < 0:
        raise FileError(f"{what} is damaged: it has the shape {tuple(tensor.dims)}")
    require_size(tensor.dims, dtype, what)
    if tensor.data_location == TensorProto.EXTERNAL:
        if tensor.data_type not in _NIBBLES:
            stored = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            return read_external(tensor, stored, tensor.dims, folder).astype(
                dtype.numpy, copy=False
            )
        pairs = read_external(tensor, uint8.numpy, [-(-prod(tensor.dims) // 2)], folder)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=pairs.tobytes())
    try:
        return np.require(numpy_helper.to_array(tensor), dtype.numpy, ("C", "A"))
    except ValueError as error:
        raise FileError(f"{what} does not hold the values that its shape needs: {error}") from None


def _densified(tensor: SparseTensorProto, folder: str | None) -> Array:
    values, indices = to_array(tensor.values, folder), to_array(tensor.indices, folder)
    require_size(tensor.dims, as_dtype(values.dtype), f"the tensor {tensor.values.name!r}")
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError) as error:
        raise FileError(f"the sparse tensor {tensor.values.name!r} is damaged: {error}") from None
    return dense
