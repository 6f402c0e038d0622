"""Softmax and layer norm, which work along rows."""

from __future__ import annotations

from functools import partial
from math import prod

from wingrad.backends.cpu.kernels import native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.ops.activations import LOG_SOFTMAX, SOFTMAX
from wingrad.ops.normalization import LAYER_NORM


def _softmax(logarithm: bool, launches: Launches, x: View, *, axis: int) -> View:
    others = [other for other in range(x.ndim) if other != axis]
    count = prod(x.shape[other] for other in others)
    y = launches.result((*others, axis), over=None if logarithm else x)  # that reads `x` again
    rows = (launches.rows(each.permuted(*others, axis), count, x.shape[axis]) for each in (x, y))
    launches.add("softmax", *rows, logarithm)
    return y


native(SOFTMAX)(partial(_softmax, False))
native(LOG_SOFTMAX)(partial(_softmax, True))


@native(LAYER_NORM)
def _layer_norm(launches: Launches, x: View, weight: View, bias: View, *, eps: float) -> View:
    y, first = launches.result(over=x), x.ndim - weight.ndim
    source, target = (
        launches.rows(v, prod(x.shape[:first]), prod(x.shape[first:])) for v in (x, y)
    )
    launches.add("layer_norm", source, launches.dense(weight), launches.dense(bias), eps, target)
    return y
