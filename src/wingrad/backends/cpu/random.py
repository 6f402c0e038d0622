"""Dropout's masks and uniform numbers. They equal those of the ops' references, bit for bit."""

from __future__ import annotations

import numpy as np

from wingrad.backends.cpu.kernels import always, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.device import Device
from wingrad.core.dtype import DType, bool_, float32
from wingrad.core.spec import Shape
from wingrad.ops.random import MASK, UNIFORM


@native(MASK, accepts=always)
def _mask(
    launches: Launches, key: View, *, shape: Shape, device: Device, probability: float
) -> View:
    mask, threshold = launches.result(), round(probability * 2**32)
    if not threshold:
        return launches.copy(launches.filled(0, dtype=bool_), mask)
    launches.add("random_mask", launches.dense(key), threshold - 1, mask)
    return mask


@native(UNIFORM, accepts=lambda key, *, dtype, **_: dtype is float32)
def _uniform(
    launches: Launches,
    key: View,
    *,
    shape: Shape,
    dtype: DType,
    device: Device,
    low: float,
    high: float,
) -> View:
    with np.errstate(all="ignore"):  # rounding may reach `high`, which the interval leaves out
        top = float(np.nextafter(*np.array([high, low], np.float32)))
    values = launches.result()
    launches.add("random_uniform", launches.dense(key), float(high - low), float(low), top, values)
    return values
