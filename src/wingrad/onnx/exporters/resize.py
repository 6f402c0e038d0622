"""Resampling: a Resize node where it means the same, and else weighted sums along each axis."""

from __future__ import annotations

from typing import Any

from wingrad.core.dim import known
from wingrad.core.dtype import float32, float64, int64
from wingrad.core.spec import Shape
from wingrad.onnx.exporters.draft import Draft, Wire, exporter
from wingrad.onnx.exporters.sizes import count_to, scalar, vector
from wingrad.ops.resize import RESIZE, Sampling, _scale_counts_at_equal_size

# For some larger factors, such as 41, `i * (1 / factor)` in float32 falls short of a whole number.
_EXACT_FACTORS = range(1, 9)


@exporter(RESIZE)
def _resize(g: Draft, x: Wire, *, size: Shape, sampling: Sampling) -> Wire:
    ndim, first = x.ndim, x.ndim - len(size)
    if first == 2 and (result := _resize_node(g, x, size, sampling)):
        return result
    for axis, (old, new) in enumerate(zip(x.shape[first:], size, strict=True), first):
        scale = sampling.scales[axis - first] if sampling.scales else None
        step = _step(g, old, new, scale, sampling)
        if sampling.mode.startswith("nearest"):
            points = count_to(g, new).to(float32) + (0 if sampling.mode == "nearest" else 0.5)
            inputs = g.add("Min", (points * step.to(float32)).to(int64), scalar(g, old - 1))
            x = g.add("Gather", x, inputs, axis=axis)
        else:
            inputs, weights = _taps(g, old, new, step, sampling)
            taken = g.add("Gather", x, g.add("Clip", inputs, 0, scalar(g, old - 1)), axis=axis)
            weights = g.add("Reshape", weights.to(x.dtype), [0, 0] + [1] * (ndim - 1 - axis))
            terms = g.where(weights.equals(0), 0, taken * weights)  # 0 * inf is no part of it
            x = g.add("ReduceSum", terms, [axis + 1], keepdims=0)
    return x


def _resize_node(g: Draft, x: Wire, size: Shape, sampling: Sampling) -> Wire | None:
    pairs = list(zip(x.shape[2:], size, strict=True))
    factors = [new // old for old, new in pairs]
    is_whole = known(*factors) and all(new % old == 0 for old, new in pairs)
    is_by_sizes = sampling.scales is None or (is_whole and list(sampling.scales) == factors)
    if sampling.antialias or sampling.mode == "area" or not x.dtype.is_floating_point:
        return None
    if sampling.mode.startswith("nearest"):
        is_exact = sampling.mode == "nearest-exact" or all(f in _EXACT_FACTORS for f in factors)
        if not (is_whole and is_by_sizes and is_exact):
            return None
        mode, coordinates = "nearest", "asymmetric"
    elif sampling.align_corners or is_by_sizes:
        mode = sampling.mode
        coordinates = "align_corners" if sampling.align_corners else "half_pixel"
    else:
        return None
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attributes["nearest_mode"] = "floor"
    if is_whole:
        return g.add("Resize", x, None, g.constant([1, 1, *factors], float32), **attributes)
    return g.add("Resize", x, None, None, vector(g, x.shape[:2] + size), **attributes)


def _step(g: Draft, old: int, new: int, scale: float | None, sampling: Sampling) -> Wire:
    """The distance between two outputs, in inputs."""
    size, count = scalar(g, old, float64), scalar(g, new, float64)
    if sampling.align_corners:
        return g.where(count > 1, (size - 1) / (count - 1), 0)
    if not scale:
        return size / count
    step = scalar(g, 1 / scale, float64)
    return step if _scale_counts_at_equal_size(sampling) else g.where(size.equals(count), 1, step)


def even_windows(g: Draft, old: int, new: int) -> tuple[Wire, Wire]:
    """A row of inputs for each of `new` windows, and a column of where each window stops."""
    size, count = scalar(g, old), scalar(g, new)
    edges = g.add("Unsqueeze", count_to(g, new), [1]) * size
    starts, stops = edges / count, (edges + size + count - 1) / count
    return starts + count_to(g, g.add("ReduceMax", stops - starts, keepdims=0)), stops


def _taps(g: Draft, old: int, new: int, step: Wire, sampling: Sampling) -> tuple[Wire, Wire]:
    """The inputs that each output reads, and their weights, as in `ops.resize`."""
    if sampling.mode == "area":
        inputs, stops = even_windows(g, old, new)
        return inputs, _normalized(g, (inputs < stops).to(float64))
    outputs = g.add("Unsqueeze", count_to(g, new), [1]).to(float64)
    is_aligned = sampling.align_corners and not sampling.antialias
    centres = outputs * step if is_aligned else (outputs + 0.5) * step - 0.5
    stretch = g.add("Max", step, 1) if sampling.antialias else scalar(g, 1, float64)
    reach = g.add("Ceil", stretch * (1 if sampling.mode == "linear" else 2)).to(int64)
    inputs = g.add("Floor", centres).to(int64) + g.add("Range", 1 - reach, 1 + reach, 1)
    d = abs((inputs.to(float64) - centres) / stretch)
    if sampling.mode == "linear":
        weights = g.add("Max", 1 - d, 0)
    else:
        sharpness = -0.5 if sampling.antialias else -0.75
        near = (d * (sharpness + 2) - (sharpness + 3)) * d * d + 1
        far = (d - 1) * (d - 2) * (d - 2) * sharpness
        weights = g.where(d < 1, near, g.where(d < 2, far, 0))
    if sampling.antialias:
        weights = _normalized(g, g.where((inputs >= 0) & (inputs < scalar(g, old)), weights, 0))
    return inputs, weights


def _normalized(g: Draft, weights: Wire) -> Wire:
    return weights / g.add("ReduceSum", weights, [1])
