"""Reading and writing at positions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from wingrad.core.dtype import int64
from wingrad.core.spec import Shape, broadcast_shapes
from wingrad.onnx.exporters.draft import Draft, Wire, exporter
from wingrad.onnx.exporters.movement import permuted, reshaped, sliced
from wingrad.onnx.exporters.sizes import count_to, vector, zeros
from wingrad.ops.gathering import ONE_HOT, REPEATED_POSITIONS
from wingrad.ops.slicing import SLICE_PUT, UNSLICE, Key
from wingrad.ops.taking import NONZERO, PUT, PUT_EXTREME, PUT_PRODUCT, TAKE, Lookup

_REDUCTIONS = {None: "none", "sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _taken(g: Draft, x: Wire, ndim: int, indices: Sequence[Wire], lookup: Lookup) -> Wire:
    selected = broadcast_shapes(*(index.shape for index in indices))
    others = [axis for axis in range(ndim) if axis not in lookup.axes]
    if len(indices) == 1:
        place = lookup.axes[0]
        taken = g.add("Gather", x, indices[0].to(int64), axis=place)
    else:
        place, shape = 0, vector(g, selected)
        columns = [g.add("Unsqueeze", g.add("Expand", i.to(int64), shape), [-1]) for i in indices]
        front = permuted(g, x, [*lookup.axes, *others])
        taken = g.add("GatherND", front, g.add("Concat", *columns, axis=-1))
    new = range(place, place + len(selected))
    rest = [axis for axis in range(len(others) + len(selected)) if axis not in new]
    return permuted(g, taken, [*rest[: lookup.position], *new, *rest[lookup.position :]])


@exporter(TAKE)
def _take(g: Draft, x: Wire, *indices: Wire, lookup: Lookup) -> Wire:
    return _taken(g, x, x.ndim, indices, lookup)


def positions(g: Draft, shape: Shape) -> Wire:
    """Each entry's place in row-major order."""
    return reshaped(g, count_to(g, prod(shape)), shape)


def _written(
    g: Draft, x: Wire, shape: Shape, places: Wire, values: Wire, reduce: str | None = None
) -> Wire:
    """Every write goes where the same read would come from."""
    values = g.add("Expand", values, g.add("Shape", places))
    flat = (g.add("Reshape", each, [-1]) for each in (x.widened(), places, values.widened()))
    return reshaped(g, g.add("ScatterElements", *flat, reduction=_REDUCTIONS[reduce]), shape)


@exporter(PUT, PUT_EXTREME, PUT_PRODUCT)
def _put(
    g: Draft, x: Wire, values: Wire, *indices: Wire, lookup: Lookup, reduce: str | None
) -> Wire:
    places = _taken(g, positions(g, x.shape), x.ndim, indices, lookup)
    return _written(g, x, x.shape, places, values, reduce)


@exporter(SLICE_PUT)
def _slice_put(g: Draft, x: Wire, values: Wire, *, key: Key) -> Wire:
    return _written(g, x, x.shape, sliced(g, positions(g, x.shape), x.shape, key), values)


@exporter(UNSLICE)
def _unslice(g: Draft, part: Wire, *, key: Key, shape: Shape) -> Wire:
    places = sliced(g, positions(g, shape), shape, key)
    return _written(g, zeros(g, shape, part.dtype), shape, places, part)


@exporter(NONZERO)
def _nonzero(g: Draft, x: Wire, *, count: int) -> Wire:
    return permuted(g, g.add("NonZero", x, dtype=int64), (1, 0))


@exporter(ONE_HOT)
def _one_hot(g: Draft, labels: Wire, *, classes: int) -> Wire:
    return g.add("Equal", g.add("Unsqueeze", labels.to(int64), [-1]), count_to(g, classes))


@exporter(REPEATED_POSITIONS)
def _repeated_positions(g: Draft, counts: Wire, *, total: int) -> Wire:
    """A position is how many runs have ended."""
    ends = g.add("CumSum", counts.to(int64), 0)
    marks = g.add("ScatterElements", zeros(g, [total + 1]), ends, ends * 0 + 1, reduction="add")
    return g.add("Slice", g.add("CumSum", marks, 0), [0], [-1])
