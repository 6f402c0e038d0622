"""Quantisation and integer products, in the operators that a quantised file would have."""

from __future__ import annotations

from functools import partial

import numpy as np

from wingrad.core.dim import known
from wingrad.core.dtype import float32, int8, int32, int64, uint8
from wingrad.onnx.exporters.draft import Draft, Entry, Wire, exporter
from wingrad.onnx.exporters.layers import BATCH_AND_CHANNELS, movement_of
from wingrad.onnx.exporters.movement import onnx_pads, padded
from wingrad.onnx.exporters.sizes import vector
from wingrad.ops.convolution import Geometry
from wingrad.ops.quantization import (
    BYTES,
    DEQUANTIZE,
    INTEGER_CONV,
    INTEGER_MATMUL,
    QUANTIZE,
    QUANTIZE_DYNAMICALLY,
)

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


def _source(wire: Wire, through: tuple[str, ...]) -> Wire:
    while (entry := _maker(wire, *through)) and entry.inputs[0]:
        wire = entry.inputs[0]
    return wire


def _maker(wire: Wire | None, *operators: str) -> Entry | None:
    return wire.maker if wire and wire.maker and wire.maker.operator in operators else None


def _is_stored(wire: Wire) -> bool:
    return _source(wire, (*_RESHAPES, "Transpose")).array is not None


def _single(g: Draft, wire: Wire) -> Wire | None:
    """A scalar in place of a tensor whose values are known to be all the same."""
    source = _source(wire, (*_RESHAPES, "Expand"))
    if (
        source.array is not None
        and source.array.size
        and (source.array == source.array.flat[0]).all()
    ):
        return g.constant(source.array.flat[0])
    return None if wire.ndim else wire


def _flat(g: Draft, wire: Wire, length: int) -> Wire:
    """A vector of that length. Runtimes fuse a layer only if its scales are stored as such."""
    source = _source(wire, _RESHAPES)
    if source.array is None:
        return g.add("Expand", g.add("Reshape", wire, [-1]), vector(g, [length]))
    if source.array.shape == (length,):
        return source
    return g.constant(np.broadcast_to(source.array.ravel(), length))


def _along_axis(g: Draft, operator: str, x: Wire, scale: Wire, zero: Wire) -> Wire | None:
    """None unless there is one scale and one zero point, or one for each slice of `x`."""
    dtype = scale.dtype if operator == "DequantizeLinear" else zero.dtype
    if not (scale.ndim or zero.ndim):
        return g.add(operator, x, scale, zero, dtype=dtype)
    sizes = {(at - w.ndim, n) for w in (scale, zero) for at, n in enumerate(w.shape) if n != 1}
    if len(sizes) != 1 or max(scale.ndim, zero.ndim) > x.ndim:
        return None
    ((axis, length),) = sizes
    if not known(length) or x.shape[axis] != length:
        return None
    scale, zero = _flat(g, scale, length), _flat(g, zero, length)
    return g.add(operator, x, scale, zero, axis=axis + x.ndim, dtype=dtype)


def _is_always(g: Draft, wire: Wire, value: int) -> bool:
    single = _single(g, wire)
    return single is not None and single.array is not None and single.array == value


@exporter(QUANTIZE)
def _quantize(g: Draft, x: Wire, scale: Wire, zero: Wire) -> Wire | None:
    if zero.dtype not in BYTES or not x.dtype is scale.dtype is float32:
        return None  # the opset has no others
    only_rounds = not (scale.ndim or zero.ndim) and _is_always(g, scale, 1)
    layer = _requantized(g, x, zero) if only_rounds else None
    return layer or _along_axis(g, "QuantizeLinear", x, scale, zero)


@exporter(DEQUANTIZE)
def _dequantize(g: Draft, levels: Wire, scale: Wire, zero: Wire) -> Wire | None:
    is_sum = levels.dtype is int32 and _is_always(g, zero, 0)
    if is_sum and not zero.ndim and not _is_stored(levels):  # as runtimes expect after a product
        return levels.to(scale.dtype) * scale
    if scale.dtype is float32 and (is_sum or levels.dtype in BYTES):
        return _along_axis(g, "DequantizeLinear", levels, scale, zero)
    return None


@exporter(QUANTIZE_DYNAMICALLY)
def _quantize_dynamically(g: Draft, x: Wire) -> list[Wire] | None:
    if x.dtype is not float32:
        return None
    return g.add_multi("DynamicQuantizeLinear", [x], [uint8, float32, uint8])


def _requantized(g: Draft, steps: Wire, zero: Wire) -> Wire | None:
    """A convolution's sums, with their bias and their scale, as one QLinearConv.

    The three scales that it once had are one by now, which the weights take.
    """
    scaling = _maker(steps, "Mul")
    cast = scaling and _maker(scaling.inputs[0], "Cast")
    if not (scaling and cast):
        return None
    adding = _maker(cast.inputs[0], "Add")
    sums, *bias = (adding or cast).inputs
    conv = _maker(sums, "ConvInteger")
    if not (sums and conv and conv.inputs[0] and conv.inputs[0].dtype is zero.dtype):
        return None
    vectors = []
    for each in (scaling.inputs[1], *bias):
        by_channel = (sums.shape[1], *[1] * (sums.ndim - 2))
        if not (each and getattr(each, "shape", None) in ((), by_channel)):
            return None
        vectors.append(_flat(g, each, sums.shape[1]))
    (x, weight, x_zero, weight_zero), one = conv.inputs, g.constant(1, float32)
    inputs = x, one, x_zero, weight, vectors[0], weight_zero, one, zero, *vectors[1:]
    return g.add("QLinearConv", *inputs, **conv.attributes)


def _unsigned(levels: Wire) -> Wire:
    shifted = (levels.to(int32) + 128).to(uint8)
    shifted.shape = levels.shape
    return shifted


def _of_one_sign(x: Wire, weight: Wire, x_zero: Wire, weight_zero: Wire) -> tuple[Wire, ...]:
    """Other runtimes' sums of signed by unsigned levels may saturate. Stored weights stay signed
    all the same, as those are what their fast kernels take."""
    if (x.dtype, weight.dtype) == (int8, uint8):
        return _unsigned(x), weight, _unsigned(x_zero), weight_zero
    if (x.dtype, weight.dtype) == (uint8, int8) and not _is_stored(weight):
        return x, _unsigned(weight), x_zero, _unsigned(weight_zero)
    return x, weight, x_zero, weight_zero


def _filled(g: Draft, zero: Wire, factor: Wire) -> Wire:
    """ONNX Runtime lacks most forms of zero point, so these become a factor of their own."""
    return g.add("Expand", zero, g.add("Shape", factor, dtype=int64))


@exporter(INTEGER_CONV)
def _integer_conv(g: Draft, *inputs: Wire, geometry: Geometry) -> Wire:
    x, weight, x_zero, zeros = _of_one_sign(*inputs)
    pads, movement = onnx_pads(geometry.padding), movement_of(geometry, weight)
    if not known(*pads):
        x, pads = padded(g, x, BATCH_AND_CHANNELS + geometry.padding, x_zero), [0] * len(pads)
    conv = partial(g.add, "ConvInteger", x, dtype=int32, pads=pads, **movement)
    if zero := _single(g, zeros):
        return conv(weight, x_zero, zero)
    offsets = _filled(g, g.add("Reshape", zeros, [-1] + [1] * (weight.ndim - 1)), weight)
    return conv(weight, x_zero) - conv(offsets, x_zero)


@exporter(INTEGER_MATMUL)
def _integer_matmul(g: Draft, *inputs: Wire) -> Wire:
    a, b, a_zero, b_zero = _of_one_sign(*inputs)
    product = partial(g.add, "MatMulInteger", dtype=int32)

    def sums(left: Wire, zero: Wire | None) -> Wire:
        if not b_zero.ndim or (b.ndim == 2 and b_zero.shape == b.shape[1:]):
            return product(left, b, zero, b_zero)
        return product(left, b, zero) - product(left, _filled(g, b_zero, b), zero)

    return sums(a, None) - sums(_filled(g, a_zero, a), None) if a_zero.ndim else sums(a, a_zero)
