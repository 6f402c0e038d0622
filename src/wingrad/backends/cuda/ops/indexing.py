"""Reading and writing at positions that arrays hold, and finding such positions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from wingrad.backends.cuda import layouts, maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.faults import Fault
from wingrad.backends.cuda.layouts import Layout
from wingrad.backends.cuda.operands import Count, Cursor, Out, Table
from wingrad.backends.cuda.ops.registry import implements
from wingrad.backends.cuda.ops.scans import running_sum
from wingrad.backends.cuda.ops.sorting import intervals_of, sorting_order
from wingrad.core.spec import Shape
from wingrad.core.storage import writable
from wingrad.ops.gathering import ONE_HOT, REPEATED_POSITIONS
from wingrad.ops.taking import NONZERO, PUT, PUT_EXTREME, PUT_PRODUCT, TAKE, Lookup, checked_indices

if TYPE_CHECKING:
    from wingrad.backends.cuda.operands import Operand

_JOINS = {
    None: "value",
    "sum": "total + value",
    "prod": "total * value",
    "amax": "larger(total, value)",
    "amin": "smaller(total, value)",
}

# Writes to one target are neighbours in `order`, and the first one's thread makes them all in
# turn. Atomic additions would round differently in every run.
_PUT = """
      const Index target = targets[order[place]];
      if (place == 0 || targets[order[place - 1]] != target) {{
        Total<T> total = widen(y[target]);
        for (Index at = place; at < count && targets[order[at]] == target; ++at) {{
          const Total<T> value = widen(values[order[at] * stride]);
          total = {join};
        }}
        y[target] = total;
      }}"""


def _offsets(
    x: GpuArray, indices: Sequence[GpuArray], lookup: Lookup
) -> tuple[str, dict[str, Operand]]:
    """An expression for the offset in `x` that the indices name, and its operands."""
    if any(not x.shape[axis] for axis in lookup.axes):  # no entry could stand in for a bad index
        checked_indices([index.to_host() for index in indices], x.shape, lookup)
    terms = []
    operands: dict[str, Operand] = {"from_end": lookup.from_end, "fault": Fault.INDEX}
    for i, (index, axis) in enumerate(zip(indices, lookup.axes, strict=True)):
        terms.append(f"checked(index{i}, size{i}, from_end, axis{i}, fault) * stride{i}")
        operands |= {f"index{i}": index, f"axis{i}": axis}
        operands |= {f"size{i}": x.shape[axis], f"stride{i}": x.strides[axis]}
    return " + ".join(terms), operands


def _other_axes(x: GpuArray, lookup: Lookup, selected: Shape, position: int) -> GpuArray:
    """The axes that no index selects from, with those of `selected` put in at `position`."""
    others = [
        pair for axis, pair in enumerate(zip(*x.layout, strict=True)) if axis not in lookup.axes
    ]
    others[position:position] = [(size, 0) for size in selected]
    return x.strided(Layout(tuple(size for size, _ in others), tuple(step for _, step in others)))


@implements(TAKE)
def _take(x: GpuArray, *indices: GpuArray, lookup: Lookup) -> GpuArray:
    selected = np.broadcast_shapes(*(index.shape for index in indices))
    origins = _other_axes(x.bits(), lookup, selected, lookup.position)
    later = (1,) * (x.ndim - len(indices) - lookup.position)
    offset, operands = _offsets(
        x, [index.reshape(index.shape + later) for index in indices], lookup
    )
    y = x.new(layouts.dense(origins.shape))
    maps.run(f"y = x[{offset}];", "lines.cuh", y=Out(y.bits()), x=Cursor(origins), **operands)
    return y


@implements(PUT, PUT_EXTREME, PUT_PRODUCT)
def _put(
    x: GpuArray, values: GpuArray, *indices: GpuArray, lookup: Lookup, reduce: str | None
) -> GpuArray:
    y: GpuArray = writable(x)
    selected = np.broadcast_shapes(*(index.shape for index in indices))
    offset, operands = _offsets(y, indices, lookup)
    targets, count, position = (
        y.new(layouts.dense(selected), np.int64),
        prod(selected),
        lookup.position,
    )
    maps.run(f"y = {offset};", "lines.cuh", y=Out(targets), **operands)
    origins = _other_axes(y, lookup, (count,), position)
    values = values.broadcast_to(_other_axes(y, lookup, selected, position).shape)
    values = values.reshape(origins.shape)
    maps.run(
        _PUT.format(join=_JOINS[reduce]),
        y=Cursor(origins),
        values=Cursor(values.along(position, slice(1))),
        stride=values.strides[position],
        place=Count((count, *[1] * (origins.ndim - position - 1))),
        count=count,
        targets=Table(targets),
        order=Table(sorting_order(targets.reshape((count,)))),
    )
    return y


@implements(ONE_HOT)
def _one_hot(labels: GpuArray, *, classes: int) -> GpuArray:
    y = labels.new(layouts.dense((*labels.shape, classes)), np.int64)
    maps.run(
        "y = checked(label, classes, false, 0, fault) == column;",
        "lines.cuh",
        y=Out(y),
        label=labels.along(labels.ndim, None),
        column=Count((classes,)),
        classes=classes,
        fault=Fault.LABEL,
    )
    return y


@implements(REPEATED_POSITIONS)
def _repeated_positions(counts: GpuArray, *, total: int) -> GpuArray:
    counts = counts.astype(np.int64).reshape((counts.size,))
    if not counts.size:
        counts = counts.new(layouts.dense((1,))).fill(0)
    ends = running_sum(counts, axis=0)
    check = "if (count < 0 || sum != total) report(fault, 0, total);"
    maps.run(check, count=counts, sum=ends[-1], total=total, fault=Fault.REPEATS)
    places = counts.new(layouts.dense((total,)))
    maps.run("y = place;", y=Out(places), place=Count((total,)))
    return intervals_of(places, ends)


@implements(NONZERO)
def _nonzero(x: GpuArray, *, count: int) -> GpuArray:
    places = _repeated_positions(x.astype(np.bool_), total=count)
    result = places.new(layouts.dense((count, x.ndim)))
    for axis, (size, step) in enumerate(zip(*layouts.dense(x.shape), strict=True)):
        column = Out(result[:, axis])
        maps.run("y = place / step % size;", y=column, place=places, step=step, size=size)
    return result
