"""Sums, extremes, statistics, scans and sorting. An empty list of dimensions means all of them."""

from __future__ import annotations

import operator
from typing import Any

from wingrad.core.dim import suppose
from wingrad.core.dtype import DType, int32, int64
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.registry import aten, decline, lowers, overloads
from wingrad.ops import reductions, scans, sorting
from wingrad.ops.elementwise import where

_MOST_BOUNDARIES = 256  # beyond these, PyTorch's bisection beats comparing with each
_MOST_DIFFERENCES = 1 << 24  # they may all be in memory at once

for _name in ("all", "amax", "amin", "any", "argmax", "argmin", "logsumexp", "max", "min"):
    lowers(*overloads(_name, "default", "dim", "dims"))(getattr(reductions, _name))
lowers(aten.sum.default, aten.sum.dim_IntList)(reductions.sum)
lowers(aten.mean.default, aten.mean.dim)(reductions.mean)
lowers(aten.prod.default, aten.prod.dim_int)(reductions.prod)
lowers(aten.var.correction)(reductions.var)
lowers(aten.std.correction)(reductions.std)
lowers(aten.linalg_vector_norm.default)(reductions.norm)
lowers(aten.cumsum.default)(scans.cumsum)
lowers(aten.cumprod.default)(scans.cumprod)
lowers(aten.topk.default)(sorting.topk)


@lowers(aten.var_mean.correction)
def var_mean(x: Tensor, dims: Shape | None, *, correction: float | None, keepdim: bool) -> Any:
    return x.var(dims, keepdim=keepdim, correction=correction), x.mean(dims, keepdim)


@lowers(aten._cdist_forward.default)
def distances(a: Tensor, b: Tensor, order: float, compute_mode: int | None) -> Tensor:
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    if not suppose(operator.le, differences.numel(), _MOST_DIFFERENCES):
        decline("a table of so many distances")
    return differences.norm(order, -1)


@lowers(aten._cdist_backward.default)
def distances_backward(grad: Tensor, a: Tensor, b: Tensor, order: float, result: Tensor) -> Tensor:
    return pulled_back(grad, lambda a: distances(a, b, order, None), a)[0]


@lowers(aten.sort.default, aten.sort.stable)
def sort(x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> Any:
    return sorting.sort(x, dim, descending)


@lowers(aten.histc.default)
def histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if not low < high:
        decline("a range that the values decide")
    values = x.detach().flatten()
    is_inside = (values >= low) & (values <= high)
    places = where(is_inside, (values - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).index_add(0, places, is_inside.to(x.dtype))


@lowers(aten.bucketize.Tensor)
def bucketize(x: Tensor, boundaries: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    """For each value, how many of the sorted boundaries come before it. NaN comes last."""
    if not suppose(operator.le, boundaries.shape[-1], _MOST_BOUNDARIES):
        decline("a search among many boundaries")
    values, edges = x.unsqueeze(-1), boundaries
    if boundaries.ndim > 1:
        edges = boundaries.unsqueeze(-2)
    dtype: DType = int32 if out_int32 else int64
    return (~(values < edges if right else values <= edges)).sum(-1).to(dtype)


@lowers(aten.searchsorted.Tensor)
def searchsorted(
    boundaries: Tensor,
    x: Tensor,
    *,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    if sorter is not None:
        boundaries = boundaries.gather(-1, sorter)
    return bucketize(x, boundaries, out_int32=out_int32, right=right or side == "right")
