"""Tensors made from a shape or a range, and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from wingrad.core.device import Device
from wingrad.core.dim import known
from wingrad.core.dtype import DType, float64, int64
from wingrad.core.spec import Shape
from wingrad.onnx.exporters.draft import Draft, Wire, exporter
from wingrad.onnx.exporters.sizes import count_to, scalar, vector
from wingrad.ops.cast import BARRIER, CAST, CLONE, TRANSFER
from wingrad.ops.creation import ARANGE, FULL, LINSPACE


@exporter(BARRIER, CLONE)
def _clone(g: Draft, x: Wire) -> Wire:
    return x


@exporter(TRANSFER)
def _transfer(g: Draft, x: Wire, *, device: Device) -> Wire:
    return x


@exporter(CAST)
def _cast(g: Draft, x: Wire, *, dtype: DType) -> Wire:
    return x.to(dtype)


@exporter(FULL)
def _full(g: Draft, *, shape: Shape, value: Any, dtype: DType, device: object) -> Wire:
    fill = g.constant(np.full((), value, dtype.numpy)) if known(value) else scalar(g, value, dtype)
    return g.add("Expand", fill, vector(g, shape)) if shape else fill


@exporter(ARANGE)
def _arange(g: Draft, *, shape: Shape, start: Any, step: Any, dtype: DType, device: object) -> Wire:
    exact = float64 if isinstance(start, float) or isinstance(step, float) else int64
    result = count_to(g, shape[0])
    if (start, step) != (0, 1):
        result = result.to(exact) * scalar(g, step, exact) + scalar(g, start, exact)
    return result.to(dtype)


@exporter(LINSPACE)
def _linspace(
    g: Draft, *, shape: Shape, start: Any, end: Any, dtype: DType, device: object
) -> Wire:
    first, last = scalar(g, start, float64), scalar(g, end, float64)
    places = count_to(g, shape[0]).to(float64)
    gaps = g.add("Max", scalar(g, shape[0] - 1, float64), 1)
    return g.where(places.equals(gaps), last, places * ((last - first) / gaps) + first).to(dtype)
