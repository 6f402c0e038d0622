"""A stable merge sort, and searching what is sorted. See kernels/lines.cuh."""

from __future__ import annotations

import numpy as np

from wingrad.backends.cuda import layouts, maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.operands import Count, Cursor, Out
from wingrad.backends.cuda.ops.registry import implements
from wingrad.ops.sorting import ARGSORT

_FIRST_RUN = 64


def _lines(x: GpuArray) -> Cursor:
    return Cursor(x.along(x.ndim - 1, slice(1)))


def sorting_order(keys: GpuArray, descending: bool = False) -> GpuArray:
    """Along the last axis."""
    length = keys.shape[-1]

    def step(function: str, run: int, **earlier: Cursor) -> GpuArray:
        result = keys.new(layouts.dense(keys.shape), np.int64)
        order = f"Order<{keys.type}>{{keys, stride, bool(descending)}}"
        maps.run(
            f"{function}({order}, place, run, length, {', '.join([*earlier, 'result'])});",
            "lines.cuh",
            result=_lines(result),
            keys=_lines(keys),
            stride=keys.strides[-1],
            descending=descending,
            place=Count((length,)),
            run=run,
            length=length,
            **earlier,
        )
        return result

    run = _FIRST_RUN
    order = step("sort_run", run)
    while run < length:
        order, run = step("merge_runs", run, runs=_lines(order)), 2 * run
    return order


def intervals_of(values: GpuArray, ends: GpuArray) -> GpuArray:
    """For each value, the first place along the last axis of `ends` that is larger, or the last."""
    result = values.new_like(dtype=np.int64)
    maps.run(
        "y = partition_point(0, last, [&](Index at) { return ends[at * stride] <= value; });",
        "lines.cuh",
        y=Out(result),
        value=values,
        ends=_lines(ends),
        stride=ends.strides[-1],
        last=ends.shape[-1] - 1,
    )
    return result


@implements(ARGSORT)
def _argsort(x: GpuArray, *, axis: int, descending: bool, count: int) -> GpuArray:
    if not x.ndim:
        return x.new_like(dtype=np.int64).fill(0)
    order = sorting_order(x.move_axis(axis, -1), descending)
    return order.along(x.ndim - 1, slice(count)).dense().move_axis(-1, axis)
