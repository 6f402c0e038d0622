"""Convolutions, matrix products and normalisation."""

from __future__ import annotations

from typing import Any

from wingrad.core.dim import known
from wingrad.core.spec import Shape
from wingrad.onnx.exporters.draft import Draft, NoOnnxForm, Wire, exporter
from wingrad.onnx.exporters.movement import onnx_pads, padded, reshaped
from wingrad.ops.batch_norm import BATCH_NORM
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, Geometry
from wingrad.ops.linalg import MATMUL
from wingrad.ops.normalization import LAYER_NORM
from wingrad.ops.padding import Padding

BATCH_AND_CHANNELS: Padding = ((0, 0), (0, 0))


def movement_of(geometry: Geometry, weight: Wire) -> dict[str, Any]:
    if not known(*geometry.stride, *geometry.dilation, geometry.groups, *weight.shape[2:]):
        raise NoOnnxForm("whose kernel, stride or groups follow a dynamic size")
    return {
        "kernel_shape": weight.shape[2:],
        "strides": geometry.stride,
        "dilations": geometry.dilation,
        "group": geometry.groups,
    }


@exporter(CONV)
def _conv(g: Draft, x: Wire, weight: Wire, *bias: Wire, geometry: Geometry) -> Wire:
    pads, movement = onnx_pads(geometry.padding), movement_of(geometry, weight)
    if not known(*pads):
        x, pads = padded(g, x, BATCH_AND_CHANNELS + geometry.padding), [0] * len(pads)
    return g.add("Conv", x, weight, *bias, pads=pads, **movement)


@exporter(CONV_TRANSPOSE)
def _conv_transpose(
    g: Draft, y: Wire, weight: Wire, *bias: Wire, geometry: Geometry, size: Shape
) -> Wire:
    pads, movement = onnx_pads(geometry.padding), movement_of(geometry, weight)
    reach = geometry.reach(weight.shape[2:])
    axes = zip(geometry.padded(size), y.shape[2:], geometry.stride, reach, strict=True)
    extra = [wanted - (n - 1) * stride - span for wanted, n, stride, span in axes]
    if known(*pads, *extra) and all(
        0 <= more < stride for more, stride in zip(extra, geometry.stride, strict=True)
    ):
        return g.add("ConvTranspose", y, weight, *bias, pads=pads, output_padding=extra, **movement)
    # Attributes cannot say it, so the whole result is extended and then cropped.
    result = g.add("ConvTranspose", y, weight, **movement)
    result = padded(g, result, BATCH_AND_CHANNELS + tuple((0, more) for more in extra))
    result = padded(g, result, BATCH_AND_CHANNELS + tuple((-a, -b) for a, b in geometry.padding))
    for each in bias:
        result += reshaped(g, each, each.shape + (1,) * len(size))
    return result


@exporter(MATMUL)
def _matmul(g: Draft, a: Wire, b: Wire, is_plain: bool = False) -> Wire:
    is_transposed = b.maker is not None and b.maker.operator == "Transpose"
    if b.maker and is_transposed and a.ndim == b.ndim == 2 and a.dtype.is_floating_point:
        return g.add("Gemm", a, b.maker.inputs[0], transB=1)
    return g.add("MatMul", a.widened(), b.widened())


def with_bias(g: Draft, product: Wire, bias: Wire) -> Wire | None:
    """`product + bias` as one Gemm, if it is the end of a linear layer."""
    gemm = product.maker
    if gemm is None or gemm.operator != "Gemm" or len(gemm.inputs) > 2:
        return None
    if product.readers > 1 or bias.shape != product.shape[1:]:
        return None
    return g.add("Gemm", *gemm.inputs, bias, **gemm.attributes)


@exporter(BATCH_NORM)
def _batch_norm(
    g: Draft, x: Wire, mean: Wire, variance: Wire, weight: Wire, bias: Wire, *, eps: float
) -> Wire:
    return g.add("BatchNormalization", x, weight, bias, mean, variance, epsilon=eps)


@exporter(LAYER_NORM)
def _layer_norm(g: Draft, x: Wire, weight: Wire, bias: Wire, *, eps: float) -> Wire:
    return g.add("LayerNormalization", x, weight, bias, axis=-weight.ndim, epsilon=eps)
