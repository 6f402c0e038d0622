"""Pooling. `ceil_mode` becomes padding, since its last window depends on the opset and runtime."""

from __future__ import annotations

import math
from typing import Any

from wingrad.core.dim import known
from wingrad.core.dtype import float64, int64
from wingrad.core.spec import Shape
from wingrad.onnx.exporters.draft import Draft, NoOnnxForm, Wire, exporter
from wingrad.onnx.exporters.indexing import positions
from wingrad.onnx.exporters.layers import BATCH_AND_CHANNELS
from wingrad.onnx.exporters.movement import onnx_pads, padded, reshaped
from wingrad.onnx.exporters.resize import even_windows
from wingrad.onnx.exporters.sizes import scalar, vector
from wingrad.ops.pooling import ADAPTIVE_MAX_INDICES, AVG_POOL, MAX_POOL, MAX_POOL_INDICES
from wingrad.ops.sizes import replaced
from wingrad.ops.windows import Window, without_overhang


def _whole_axes(x: Wire, window: Window) -> list[int]:
    """The spatial axes that one window covers exactly."""
    axes = zip(x.shape[2:], window.kernel, window.padding, window.dilation, strict=True)
    return [i for i, (size, *rest) in enumerate(axes) if rest == [size, (0, 0), 1]]


def _reduce_dynamic_axes(
    g: Draft, x: Wire, window: Window, operator: str
) -> tuple[Wire, Shape, Window]:
    """A kernel's size is an attribute, so it cannot follow the input's. A reduction can."""
    shape = x.shape
    for axis in _whole_axes(x, window):
        if not known(window.kernel[axis]):
            x, shape = g.add(operator, x, [2 + axis]), replaced(shape, 2 + axis, 1)
            kernel, stride = (replaced(each, axis, 1) for each in (window.kernel, window.stride))
            window = window._replace(kernel=kernel, stride=stride)
    return x, shape, window


def _attributes(window: Window) -> dict[str, Any]:
    if not known(*window.kernel, *window.stride, *window.dilation):
        raise NoOnnxForm("whose window follows a dynamic size")
    return {"kernel_shape": window.kernel, "strides": window.stride}


def _fits_attribute(window: Window) -> bool:
    pads = onnx_pads(window.padding)
    return known(*pads) and all(p < k for p, k in zip(pads, window.kernel * 2, strict=True))


def _floor_mode(window: Window, shape: Shape) -> Window:
    return without_overhang(window, shape) if window.ceil_mode else window


def _maxima(g: Draft, x: Wire, window: Window, with_indices: bool) -> Wire:
    attributes = _attributes(window) | {"dilations": window.dilation}
    x = x if x.dtype.is_floating_point else x.to(float64)
    if _fits_attribute(window):
        attributes["pads"] = onnx_pads(window.padding)
    else:
        x = padded(g, x, BATCH_AND_CHANNELS + window.padding, -math.inf)
    return g.add_multi("MaxPool", [x], [x.dtype, int64][: 1 + with_indices], **attributes)[-1]


@exporter(MAX_POOL)
def _max_pool(g: Draft, x: Wire, *, window: Window) -> Wire:
    x, shape, window = _reduce_dynamic_axes(g, x, window, "ReduceMax")
    return _maxima(g, x, _floor_mode(window, shape), with_indices=False)


@exporter(MAX_POOL_INDICES)
def _max_pool_indices(g: Draft, x: Wire, *, window: Window) -> Wire:
    if len(_whole_axes(x, window)) == window.rank:
        return _adaptive_max_indices(g, x, size=(1,) * window.rank)
    window = _floor_mode(window, x.shape)
    plane = positions(g, x.shape[2:])
    if not _fits_attribute(window):
        plane = padded(g, plane, window.padding, -1)
    # MaxPool counts through all the samples and channels.
    places = _maxima(g, x, window, with_indices=True) % g.add("Size", plane)
    return g.add("Gather", g.add("Reshape", plane, [-1]), places)


@exporter(AVG_POOL)
def _avg_pool(g: Draft, x: Wire, *, window: Window, count_include_pad: bool) -> Wire:
    if len(_whole_axes(x, window)) == window.rank:
        return g.add("GlobalAveragePool", x)
    if set(window.dilation) != {1}:
        raise NoOnnxForm("with a dilation")
    x, shape, window = _reduce_dynamic_axes(g, x, window, "ReduceMean")
    wide, attributes = _floor_mode(window, shape), _attributes(window)
    counts_padding = count_include_pad and set(onnx_pads(window.padding)) != {0}
    if _fits_attribute(wide) and (wide.padding == window.padding or not counts_padding):
        pads = onnx_pads(wide.padding)
        return g.add(
            "AveragePool", x, pads=pads, count_include_pad=int(counts_padding), **attributes
        )
    # Divide the mean of each whole window by the share of it that counts.
    counted = window.padding if counts_padding else ((0, 0),) * window.rank
    sizes = [sum(pair, size) for size, pair in zip(shape[2:], counted, strict=True)]
    ones = g.add("Expand", scalar(g, 1, x.dtype), vector(g, [1, 1, *sizes]))
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(wide.padding, counted, strict=True))
    mean, share = (
        g.add("AveragePool", padded(g, each, BATCH_AND_CHANNELS + padding), **attributes)
        for each, padding in ((x, wide.padding), (ones, rest))
    )
    return mean / share


@exporter(ADAPTIVE_MAX_INDICES)
def _adaptive_max_indices(g: Draft, x: Wire, *, size: Shape) -> Wire:
    rank, places = len(size), scalar(g, 0)  # grows to (*size, *window)
    for axis, (length, count) in enumerate(zip(x.shape[2:], size, strict=True)):
        inputs, stops = even_windows(g, length, count)
        others = [other for other in range(2 * rank) if other % rank != axis]
        inside = g.add("Min", inputs, stops - 1)
        places = places * scalar(g, length) + (
            g.add("Unsqueeze", inside, others) if others else inside
        )
    places = g.add("Reshape", places, [0] * rank + [-1])
    planes = reshaped(g, x.widened(), (*x.shape[:2], math.prod(x.shape[2:])))
    candidates = g.add("Gather", planes, places, axis=2)
    best = g.add("ArgMax", candidates, axis=-1, dtype=int64)
    places = g.add("Expand", places, g.add("Shape", candidates, dtype=int64))
    return g.add("Squeeze", g.add("GatherElements", places, best, axis=-1), [-1])
