"""Linear quantisation, and exact products of 8-bit integers.

A level `q` stands for the number `(q - zero_point) * scale`. Scales and zero points broadcast.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, Kind, float32, float64, int8, int32, int64, uint8
from wingrad.core.op import Elementwise, Op
from wingrad.core.spec import Spec, broadcast_shapes, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.convolution import CONV, Geometry
from wingrad.ops.creation import scalar
from wingrad.ops.joining import cat
from wingrad.ops.linalg import MATMUL
from wingrad.ops.padding import pad
from wingrad.ops.pooling import AVG_POOL

__all__: list[str] = []

BYTES = (uint8, int8)


def limits_of(dtype: DType) -> tuple[int, int]:
    """The lowest and the highest level."""
    limits = np.iinfo(dtype.numpy)
    return limits.min, limits.max


def _require_levels(levels: Spec) -> None:
    if levels.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"quantised values must be integers, not {levels.dtype.name}")


def _infer_quantize(x: Spec, scale: Spec, zero_point: Spec) -> Spec:
    require_float(x, scale)
    _require_levels(zero_point)
    shape = broadcast_shapes(x.shape, scale.shape, zero_point.shape)
    return Spec(shape, zero_point.dtype, x.device)


def _quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The nearest level, or the even one of two. NaN takes the lowest."""
    lowest, highest = limits_of(zero_point.dtype)
    exact = float32 if zero_point.dtype.itemsize <= 2 else float64
    levels = (x / scale).round().to(exact) + zero_point.to(exact)
    return levels.where(levels > lowest, lowest).clamp(max=highest).to(zero_point.dtype)


def _infer_dequantize(levels: Spec, scale: Spec, zero_point: Spec) -> Spec:
    require_float(scale)
    _require_levels(levels)
    if zero_point.dtype is not levels.dtype:
        raise DTypeError(f"the zero point must be {levels.dtype.name}, as the values are")
    return scale.with_shape(broadcast_shapes(levels.shape, scale.shape, zero_point.shape))


def _dequantize(levels: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    return (levels.to(scale.dtype) - zero_point.to(scale.dtype)) * scale


def _infer_dynamically(x: Spec) -> list[Spec]:
    require_float(x)
    return [x.with_dtype(uint8), x.with_shape(()), Spec((), uint8, x.device)]


def _quantize_dynamically(x: Tensor) -> list[Tensor]:
    """Levels that span 0 and all of `x`, with their scale and their zero point."""
    values = pad(x.flatten(), (0, 1))
    least, most = values.amin(), values.amax()
    scale = ((most - least) / 255).masked_fill(most == least, 1)
    zero_point = apply(QUANTIZE, -least, scale, scalar(0, uint8, x))
    return [apply(QUANTIZE, x, scale, zero_point), scale, zero_point]


def _infer_look_up(levels: Spec, table: Spec) -> Spec:
    if levels.dtype not in BYTES or table.dtype not in BYTES or table.shape != (256,):
        raise DTypeError("it takes 8-bit integers, and a table of 256 of them")
    return table.with_shape(levels.shape)


def _look_up(levels: Tensor, table: Tensor) -> Tensor:
    """Any function of one 8-bit level. The table begins with the lowest."""
    return table[levels.to(int64) - limits_of(levels.dtype)[0]]


QUANTIZE = Composite("quantize", _quantize, infer=Elementwise(_infer_quantize))
DEQUANTIZE = Composite("dequantize", _dequantize, infer=Elementwise(_infer_dequantize))
QUANTIZE_DYNAMICALLY = Composite(
    "quantize_dynamically", _quantize_dynamically, infer=_infer_dynamically
)
LOOK_UP = Composite("look_up", _look_up, infer=_infer_look_up)


def _average(
    levels: Tensor, scale: Tensor, zero_point: Tensor, *result: Tensor, **attrs: Any
) -> Tensor:
    """Average pooling of whole steps. `result` is any scale and zero point to round to."""
    means = apply(AVG_POOL, levels.to(scale.dtype) - zero_point.to(scale.dtype), **attrs) * scale
    return apply(QUANTIZE, means, *result) if result else means


QUANTIZED_AVG_POOL = Composite("quantized_avg_pool", _average)


def _infer_sums(product: Op, x: Spec, weight: Spec, *zeros: Spec, **attrs: Any) -> Spec:
    for factor, zero in zip((x, weight), zeros, strict=True):
        if factor.dtype not in BYTES or zero.dtype is not factor.dtype:
            raise DTypeError("each factor must be int8 or uint8, and its zero point the same")
        if zero.ndim > factor.ndim:
            raise ShapeError(f"the zero points {zero.shape} do not fit {factor.shape}")
        broadcast_shapes(factor.shape, zero.shape)
    sums = product.infer(x._replace(dtype=float64), weight._replace(dtype=float64), **attrs)
    assert isinstance(sums, Spec)
    return sums._replace(dtype=int32)


def _infer_conv(x: Spec, weight: Spec, x_zero: Spec, zeros: Spec, *, geometry: Geometry) -> Spec:
    if x_zero.ndim or zeros.ndim != 1 or differ(zeros.shape[0], (*weight.shape, 0)[0]):
        raise ShapeError("it takes one zero point for the input, and one for each filter")
    return _infer_sums(CONV, x, weight, x_zero, zeros.with_shape(()), geometry=geometry)


def _sums(
    product: Op, x: Tensor, weight: Tensor, x_zero: Tensor, weight_zero: Tensor, **attrs: Any
) -> Tensor:
    """`product(x - x_zero, weight - weight_zero)`, which float64 holds exactly.

    A sum past int32 wraps around. That takes over 33,000 terms.
    """
    if product is CONV and x.ndim == 5:
        return _by_planes(x, weight, x_zero, weight_zero, **attrs)
    if product is CONV:
        weight_zero = weight_zero.reshape(-1, *[1] * (weight.ndim - 1))
    left, right = x.to(float64) - x_zero.to(float64), weight.to(float64) - weight_zero.to(float64)
    return apply(product, left, right, **attrs).round().to(int64).to(int32)


def _by_planes(
    x: Tensor, weight: Tensor, x_zero: Tensor, weight_zero: Tensor, *, geometry: Geometry
) -> Tensor:
    """A 3-D convolution as a 2-D one, which has a kernel. The taps in depth become channels."""
    (batch, channels, _, *size), (filters, _, taps, *kernel) = x.shape, weight.shape
    stride, padding, dilation, groups = geometry[:4]
    depth = geometry.output_size(x.shape[2:], weight.shape[2:])[0]
    before, after = (x_zero.expand(batch, count, *size, channels) for count in padding[0])
    planes = cat([before, x.movedim(1, -1), after], 1).unflatten(-1, (groups, channels // groups))
    span = (depth - 1) * stride[0] + 1
    shifted = [planes.narrow(1, tap * dilation[0], span)[:, :: stride[0]] for tap in range(taps)]
    images = cat(shifted, -1).reshape(batch * depth, *size, taps * channels).movedim(-1, 1)
    weight = weight.transpose(1, 2).reshape(filters, taps * channels // groups, *kernel)
    planar = geometry._replace(stride=stride[1:], padding=padding[1:], dilation=dilation[1:])
    sums = apply(INTEGER_CONV, images, weight, x_zero, weight_zero, geometry=planar)
    return sums.unflatten(0, (batch, depth)).transpose(1, 2)


# The inputs are the two factors, and then their zero points. A convolution has one for its input,
# and a vector of them for its filters. Its padding stands for 0, whatever level that has.
INTEGER_CONV = Composite("integer_conv", partial(_sums, CONV), infer=_infer_conv)
INTEGER_MATMUL = Composite(
    "integer_matmul", partial(_sums, MATMUL), infer=partial(_infer_sums, MATMUL)
)
