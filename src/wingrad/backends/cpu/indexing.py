"""Adding to whole rows of a table: `index_add`, and the gradient of an embedding."""

from __future__ import annotations

from math import prod

from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.dtype import int64
from wingrad.core.spec import Spec
from wingrad.ops.cast import CAST
from wingrad.ops.taking import PUT, Lookup


def _adds_rows(x: Spec, values: Spec, *indices: Spec, lookup: Lookup, reduce: str | None) -> bool:
    return reduce == "sum" and lookup[:2] == ((0,), 0) and are_floats(x)


@native(PUT, accepts=_adds_rows)
def _add_rows(
    launches: Launches, x: View, values: View, index: View, *, lookup: Lookup, reduce: str
) -> View:
    count, width = prod(index.shape), prod(x.shape[1:])
    addends = launches.rows(values.broadcast_to(index.shape + x.shape[1:]), count, width)
    rows = index if index.dtype is int64 else launches.apply(CAST, index, dtype=int64)
    result = launches.copy(x, launches.result(over=x))
    table = launches.reshape(result, x.shape[0], width)
    launches.add("add_rows", addends, launches.dense(rows), table, lookup.from_end)
    return result
