"""The ops that find positions: sorting, top-k, argmax, adaptive maxima and nonzero."""

from __future__ import annotations

from functools import partial
from typing import Any

from wingrad.backends.cpu.kernels import NEVER, SMALL, are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dtype import bool_, float32, float64, int32, int64, uint8
from wingrad.core.spec import Shape, Spec
from wingrad.ops.cast import CAST
from wingrad.ops.pooling import ADAPTIVE_MAX_INDICES
from wingrad.ops.reductions import ARGMAX, ARGMIN
from wingrad.ops.slicing import WHOLE
from wingrad.ops.sorting import ARGSORT
from wingrad.ops.taking import NONZERO


def _can_rank(x: Spec, **_: Any) -> bool:
    return x.ndim > 0 and x.dtype in (float32, float64, int32, int64, uint8, bool_)


@native(ARGSORT, accepts=_can_rank, takes_empty=True, eager_from=1024)
def _argsort(launches: Launches, x: View, *, axis: int, descending: bool, count: int) -> View:
    launches.add("argsort", x, positions := launches.result(order_of(x)), axis, descending)
    return positions


def _extreme(is_largest: bool, launches: Launches, x: View, *, axis: int, keepdims: bool) -> View:
    positions = launches.result()
    kept = positions if keepdims else positions.sliced((*[WHOLE] * axis, None))
    launches.add("position_of_extreme", x, kept, axis, is_largest)
    return positions


for _op in (ARGMAX, ARGMIN):
    native(_op, accepts=_can_rank, takes_empty=True, eager_from=4 * SMALL)(
        partial(_extreme, _op is ARGMAX)
    )


@native(ADAPTIVE_MAX_INDICES, accepts=lambda x, size: are_floats(x) and x.ndim <= 4)
def _adaptive_maxima(launches: Launches, x: View, *, size: Shape) -> View:
    positions = launches.result(order_of(x))
    launches.add("adaptive_max_positions", x.planar(), positions.planar())
    return positions


@native(NONZERO, accepts=_can_rank, takes_empty=True, eager_from=NEVER)
def _nonzero(launches: Launches, x: View, *, count: int) -> View:
    flags = x if x.dtype is bool_ else launches.apply(CAST, x, dtype=bool_)
    launches.add("nonzero", launches.dense(flags), rows := launches.result())
    return rows
