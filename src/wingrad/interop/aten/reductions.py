"""Sums and their kin. An empty list of dimensions means all of them."""

from __future__ import annotations

from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers


@lowers(aten.sum.default, aten.sum.dim_IntList)
def sum_(x: Tensor, dims: Shape | None = None, keepdim: bool = False, *, dtype: DType) -> Tensor:
    return x.to(dtype).sum(dims or None, keepdim).to(dtype)


@lowers(aten.mean.default, aten.mean.dim)
def mean(x: Tensor, dims: Shape | None = None, keepdim: bool = False, *, dtype: DType) -> Tensor:
    return x.to(dtype).mean(dims or None, keepdim)
