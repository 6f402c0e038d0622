"""The operators for which `onnx.reference` departs from the standard's text, or takes minutes."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from wingrad.core.op import Array


class _Correction(OpRun):  # type: ignore[misc]
    op_domain = ""


class Erf(_Correction):
    """The reference rounds to float32."""

    def _run(self, x: Array) -> tuple[Array]:
        return (np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype),)


def _trailing_mean(x: Array, axis: int) -> Array:
    return np.asarray(x.mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True))


class LayerNormalization(_Correction):
    """The reference rounds to float32, here and in RMSNormalization."""

    def _run(self, x: Array, scale: Array, bias: Any = None, **attrs: Any) -> tuple[Array, ...]:
        mean = _trailing_mean(x, attrs["axis"])
        gain = 1 / np.sqrt(_trailing_mean((x - mean) ** 2, attrs["axis"]) + attrs["epsilon"])
        return (x - mean) * gain * scale + (0 if bias is None else bias), mean, gain


class RMSNormalization(_Correction):
    def _run(self, x: Array, scale: Array, **attrs: Any) -> tuple[Array]:
        return (x / np.sqrt(_trailing_mean(x * x, attrs["axis"]) + attrs["epsilon"]) * scale,)


def _settings(attrs: dict[str, Any], rank: int) -> tuple[list[int], list[int], list[int]]:
    strides, dilations = (attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    return strides, dilations, list(attrs.get("pads") or [0] * 2 * rank)


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


def _windows(x: Array, attrs: dict[str, Any]) -> list[tuple[Array, Array]]:
    """For each spatial axis: the position of each window's taps, and which lie on the padding."""
    rank, auto_pad, axes = x.ndim - 2, attrs.get("auto_pad") or "", []
    strides, dilations, pads = _settings(attrs, rank)
    for axis, (size, kernel) in enumerate(zip(x.shape[2:], attrs["kernel_shape"], strict=True)):
        stride, reach = strides[axis], (kernel - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[axis + rank]
        if auto_pad.startswith("SAME"):
            before, after = _halves(max(reach - 1 - (size - 1) % stride, 0), auto_pad)
        count, rest = divmod(size + before + after - reach + stride, stride)
        if attrs.get("ceil_mode") and rest and count * stride < size + before:
            count += 1
        taps = np.arange(count)[:, None] * stride + np.arange(kernel) * dilations[axis] - before
        axes.append((taps, (taps < 0) | ((taps >= size) & (taps < size + after))))
    return axes


def _taps(x: Array, axis: int, taps: Array, beyond: Any) -> Array:
    """`x` with an axis of windows and one of taps in place of `axis`."""
    edge = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), beyond, x.dtype)
    inside = np.where((taps >= 0) & (taps < x.shape[axis]), taps, -1)
    return np.concatenate([x, edge], axis).take(inside, axis)


def _window_sums(x: Array, attrs: dict[str, Any]) -> Array:
    for axis, (taps, _) in enumerate(_windows(x, attrs), start=2):
        x = _taps(x, axis, taps, 0).sum(axis + 1)
    return x


class AveragePool(_Correction):
    """The reference shifts the windows under `ceil_mode`, and takes a NaN for padding."""

    def _run(self, x: Array, **attrs: Any) -> tuple[Array]:
        counts = [
            (((taps >= 0) & (taps < size)) | (on_padding & bool(attrs["count_include_pad"]))).sum(1)
            for size, (taps, on_padding) in zip(x.shape[2:], _windows(x, attrs), strict=True)
        ]
        return (_window_sums(x, attrs) / reduce(np.multiply.outer, counts),)


class LpPool(_Correction):
    def _run(self, x: Array, *, p: int, **attrs: Any) -> tuple[Array]:
        return (_window_sums(np.abs(x) ** p, attrs) ** (1 / p),)


class MaxPool(_Correction):
    """The reference misplaces SAME_LOWER's padding, and has no indices at a stride of 1."""

    def _run(self, x: Array, **attrs: Any) -> tuple[Array, ...]:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        shape = (*x.shape[:2], *x.shape[:1:-1]) if attrs.get("storage_order") else x.shape
        places = np.arange(x.size).reshape(shape)
        if attrs.get("storage_order"):
            places = places.transpose(0, 1, *range(x.ndim - 1, 1, -1))
        # From the last axis to the first, so that a tie goes to the first in row-major order.
        for axis, (taps, _) in reversed(list(enumerate(_windows(x, attrs), start=2))):
            x = _taps(x, axis, taps, lowest)
            if len(self.onnx_node.output) > 1:
                best = x.argmax(axis + 1, keepdims=True)
                places = np.take_along_axis(_taps(places, axis, taps, -1), best, axis + 1)
                places = places.squeeze(axis + 1)
            x = x.max(axis + 1)
        return (x, places)[: len(self.onnx_node.output)]


class ConvTranspose(_Correction):
    """With groups, the reference takes the wrong weights and the first group's bias."""

    def _run(
        self, x: Array, weight: Array, bias: Array | None = None, **attrs: Any
    ) -> tuple[Array]:
        rank, groups, auto_pad = x.ndim - 2, attrs["group"], attrs.get("auto_pad") or ""
        strides, dilations, pads = _settings(attrs, rank)
        extras = attrs.get("output_padding") or [0] * rank
        spans = [(n - 1) * stride + 1 for n, stride in zip(x.shape[2:], strides, strict=True)]
        axes = zip(spans, weight.shape[2:], dilations, extras, strict=True)
        whole = [span + (kernel - 1) * dilation + extra for span, kernel, dilation, extra in axes]
        wanted = attrs.get("output_shape")
        if not wanted and auto_pad.startswith("SAME"):
            wanted = [size * stride for size, stride in zip(x.shape[2:], strides, strict=True)]
        for axis, size in enumerate((wanted or [])[-rank:]):
            pads[axis], pads[axis + rank] = _halves(whole[axis] - size, auto_pad)
        if min(pads) < 0:
            raise ValueError("the standard does not say where a negative padding goes")
        y = np.zeros((len(x), groups, weight.shape[1], *whole))
        rows = x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
        for tap in np.ndindex(weight.shape[2:]):
            matrix = weight[:, :, *tap].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
            places = zip(tap, dilations, spans, strides, strict=True)
            targets = [slice(t * d, t * d + span, stride) for t, d, span, stride in places]
            y[:, :, :, *targets] += (matrix @ rows).reshape(*y.shape[:3], *x.shape[2:])
        kept = [slice(pads[axis], size - pads[axis + rank]) for axis, size in enumerate(whole)]
        y = y.reshape(len(x), groups * weight.shape[1], *whole)[:, :, *kept]
        return (y if bias is None else y + bias.reshape(-1, *[1] * rank),)


CORRECTIONS = _Correction.__subclasses__()
