"""Reductions, running totals and the search for extremes."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import gt

from wingrad.core.dim import is_assuming, known, suppose
from wingrad.core.spec import Shape, canonical_axis
from wingrad.core.tensor import Tensor
from wingrad.onnx.numbers import integers, number, sizes
from wingrad.onnx.registry import importer
from wingrad.ops.gathering import neutral_element
from wingrad.ops.joining import cat
from wingrad.ops.scans import delayed
from wingrad.ops.sizes import as_size, distinct_axes, existing_axis, replaced

_Reduction = Callable[[Tensor, Shape, bool], Tensor]


def _sum(x: Tensor, axes: Shape, keep: bool) -> Tensor:
    return x.sum(axes, keep, dtype=x.dtype)


def _mean(x: Tensor, axes: Shape, keep: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keep)
    count = math.prod(x.shape[axis] for axis in axes)
    return x.sum(axes, keep).div(count, rounding_mode="trunc").to(x.dtype)


def _product(x: Tensor, axes: Shape, keep: bool) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keep, dtype=x.dtype)
    return x


def _extremum(method: str) -> _Reduction:
    def reduction(x: Tensor, axes: Shape, keep: bool) -> Tensor:
        if 0 in (x.shape[axis] for axis in axes):
            return x.new_full(_sum(x, axes, keep).shape, neutral_element(x, method))
        for axis in axes:
            if not (known(size := x.shape[axis]) or suppose(gt, size, 0)) and is_assuming():
                neutral = x.new_full(replaced(x.shape, axis, 1), neutral_element(x, method))
                x = cat([x, neutral], axis)  # it may turn out to be empty
        return getattr(x, method)(axes, keep)  # type: ignore[no-any-return]

    return reduction


def _in_floats(reduction: _Reduction) -> _Reduction:
    return lambda x, axes, keep: reduction(
        x if x.is_floating_point() else x.double(), axes, keep
    ).to(x.dtype)


def _register(operator: str, reduction: _Reduction) -> None:
    @importer(operator)
    def reduce(
        x: Tensor,
        axes_input: Tensor | None = None,
        *,
        axes: Shape = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = integers(axes_input, axes)
        if not x.ndim or (not chosen and noop_with_empty_axes):
            # Each element is a group of its own, which ReduceL1 or ReduceLogSum still changes.
            return reduction(x.unsqueeze(-1), (x.ndim,), False)
        return reduction(x, distinct_axes(chosen or range(x.ndim), x.ndim), bool(keepdims))


_register("ReduceSum", _sum)
_register("ReduceMean", _mean)
_register("ReduceProd", _product)
_register("ReduceMax", _extremum("amax"))
_register("ReduceMin", _extremum("amin"))
_register("ReduceSumSquare", lambda x, axes, keep: _sum(x * x, axes, keep))
_register("ReduceL1", lambda x, axes, keep: _sum(x.abs(), axes, keep))
_register("ReduceL2", _in_floats(lambda x, axes, keep: x.norm(2, axes, keep)))
_register("ReduceLogSum", _in_floats(lambda x, axes, keep: x.sum(axes, keep).log()))
_register("ReduceLogSumExp", _in_floats(lambda x, axes, keep: x.logsumexp(axes, keep)))


def _register_search(operator: str, search: Callable[[Tensor, int, bool], Tensor]) -> None:
    @importer(operator)
    def position(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = existing_axis(operator, axis, x.ndim)
        if select_last_index:
            return x.shape[axis] - 1 - search(x.flip(axis), axis, bool(keepdims))
        return search(x, axis, bool(keepdims))


_register_search("ArgMax", Tensor.argmax)
_register_search("ArgMin", Tensor.argmin)


def _register_running(operator: str, total: Callable[..., Tensor], neutral: int) -> None:
    @importer(operator)
    def running(x: Tensor, axis_input: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = existing_axis(operator, as_size(number(axis_input)), x.ndim)
        terms = x.flip(axis) if reverse else x
        totals = total(delayed(terms, axis, neutral) if exclusive else terms, axis, dtype=x.dtype)
        return totals.flip(axis) if reverse else totals


_register_running("CumSum", Tensor.cumsum, neutral=0)
_register_running("CumProd", Tensor.cumprod, neutral=1)


@importer("TopK")
def top_k(
    x: Tensor,
    count: Tensor | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Tensor, ...]:
    """`sorted=0` leaves the order open, so the sorted one serves."""
    wanted = k if count is None else sizes(count.reshape(()))[0]
    return tuple(x.topk(wanted, canonical_axis(axis, x.ndim), bool(largest)))
