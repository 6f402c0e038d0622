"""Tensors made from numbers. As in Wingrad, an empty one holds zeros."""

from __future__ import annotations

from wingrad.core.dim import Dim
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import creation


@lowers(aten.full.default)
def full(size: Shape, value: float, *, dtype: DType) -> Tensor:
    return creation.full(size, value, dtype=dtype)


@lowers(aten.zeros.default, aten.empty.memory_format)
@lowers(aten.empty_strided.default, aten.empty_permuted.default)
def zeros(size: Shape, *layout: Shape, dtype: DType) -> Tensor:
    return full(size, 0, dtype=dtype)


@lowers(aten.ones.default)
def ones(size: Shape, *, dtype: DType) -> Tensor:
    return full(size, 1, dtype=dtype)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(value: float, *, dtype: DType) -> Tensor:
    return full((), value, dtype=dtype)


@lowers(aten.full_like.default)
def full_like(x: Tensor, value: float, *, dtype: DType) -> Tensor:
    return full(x.shape, value, dtype=dtype)


@lowers(aten.zeros_like.default, aten.empty_like.default)
def zeros_like(x: Tensor, *, dtype: DType) -> Tensor:
    return full(x.shape, 0, dtype=dtype)


@lowers(aten.ones_like.default)
def ones_like(x: Tensor, *, dtype: DType) -> Tensor:
    return full(x.shape, 1, dtype=dtype)


@lowers(aten.new_full.default)
def new_full(x: Tensor, size: Shape, value: float, *, dtype: DType) -> Tensor:
    return full(size, value, dtype=dtype)


@lowers(aten.new_zeros.default, aten.new_empty.default, aten.new_empty_strided.default)
def new_zeros(x: Tensor, size: Shape, *layout: Shape, dtype: DType) -> Tensor:
    return full(size, 0, dtype=dtype)


@lowers(aten.new_ones.default)
def new_ones(x: Tensor, size: Shape, *, dtype: DType) -> Tensor:
    return full(size, 1, dtype=dtype)


@lowers(aten.arange.default, aten.arange.start, aten.arange.start_step)
def arange(*bounds: float, dtype: DType) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if step == 1 and not isinstance(start, float) and isinstance(end, Dim) and start != 0:
        return (creation.arange(end - start) + start).to(dtype)  # its length stays a polynomial
    return creation.arange(start, end, step, dtype=dtype)


lowers(aten.linspace.default)(creation.linspace)
