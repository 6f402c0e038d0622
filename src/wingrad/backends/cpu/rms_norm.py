"""RMS norm, a row at a time."""

from __future__ import annotations

from math import prod

from wingrad.backends.cpu.kernels import native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.ops.normalization import RMS_NORM


@native(RMS_NORM)
def _rms_norm(launches: Launches, x: View, weight: View, *, eps: float) -> View:
    y, first = launches.result(over=x), x.ndim - weight.ndim
    count, length = prod(x.shape[:first]), prod(x.shape[first:])
    source, target = (launches.rows(each, count, length) for each in (x, y))
    launches.add("rms_norm", source, launches.dense(weight), eps, target)
    return y
