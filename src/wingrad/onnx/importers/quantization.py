"""Linear quantisation, and the products of quantised tensors.

The functions here are also the parts of other quantised operators. One that rounds a float
operator's result is `quantize_linear(operator(dequantize_linear(...)), ...)`, and one that scales
exact sums is `scaled_sums` or `requantized` of `matmul_integer` or `conv_integer`. The optimiser
finds both forms. A zero point that is None is 0.
"""

from __future__ import annotations

from math import prod

from wingrad.core.dim import differ
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import DType, int32, uint8
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size, stored_dtype, working_dtype
from wingrad.onnx.windows import kernel_of, sliding_window, spatial_size
from wingrad.ops.convolution import Geometry
from wingrad.ops.creation import scalar
from wingrad.ops.quantization import (
    DEQUANTIZE,
    INTEGER_CONV,
    INTEGER_MATMUL,
    QUANTIZE,
    QUANTIZE_DYNAMICALLY,
)
from wingrad.ops.sizes import existing_axis, replaced


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, given for all of `x`, for each slice or each block, to fit `x`."""
    if values.numel() == 1:
        return values.reshape(())
    axis = existing_axis("quantisation along an axis", axis, x.ndim)
    length = x.shape[axis]
    expected = replaced(x.shape, axis, -(-length // block_size)) if block_size > 0 else (length,)
    if values.ndim != len(expected) or any(map(differ, values.shape, expected)):
        raise ShapeError(f"{x._spec} needs scales and zero points {expected}, not {values.shape}")
    if block_size > 0:
        return values.repeat_interleave(min(block_size, length), axis).narrow(axis, 0, length)
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis))


def _or_zero(zero_point: Tensor | None, x: Tensor, dtype: DType | None = None) -> Tensor:
    return scalar(0, dtype or x.dtype, x) if zero_point is None else zero_point


def _scalar(values: Tensor) -> Tensor:
    return values.reshape(()) if values.numel() == 1 else values


def _for_rows(values: Tensor) -> Tensor:
    return values.unsqueeze(1) if values.ndim == 1 and values.numel() > 1 else _scalar(values)


def scaled_sums(sums: Tensor, scale: Tensor) -> Tensor:
    """The int32 result of an integer product, with any int32 bias added, as float32."""
    return apply(DEQUANTIZE, sums, _scalar(scale).float(), _or_zero(None, sums))


def requantized(sums: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The same as levels. `scale` is that of the sums, divided by that of the result."""
    steps = scaled_sums(sums, scale)
    return apply(QUANTIZE, steps, scalar(1, steps.dtype, steps), _scalar(zero_point))


@importer("QuantizeLinear", settings=(1,))
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # only 8-bit floats have the choice
) -> Tensor:
    zero_point = _or_zero(zero_point, x, stored_dtype(output_dtype) if output_dtype else uint8)
    dividing = stored_dtype(precision) if precision else scale.dtype
    scale, zero_point = (_spread(each, x, axis, block_size) for each in (scale, zero_point))
    return apply(QUANTIZE, x.to(dividing), scale.to(dividing), zero_point)


@importer("DequantizeLinear", settings=(1,))
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = working_dtype(output_dtype) if output_dtype else scale.dtype
    zero_point = _spread(_or_zero(zero_point, x), x, axis, block_size)
    return apply(DEQUANTIZE, x, _spread(scale, x, axis, block_size).to(dtype), zero_point)


@importer("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, ...]:
    """The levels, their scale and their zero point."""
    return tuple(apply_multi(QUANTIZE_DYNAMICALLY, x))


@importer("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if b.ndim == 1:
        return matmul_integer(a, b.unsqueeze(1), a_zero, b_zero).squeeze(-1)
    if a.ndim == 1:
        return matmul_integer(a.unsqueeze(0), b, a_zero, b_zero).squeeze(-2)
    zeros = _for_rows(_or_zero(a_zero, a)), _scalar(_or_zero(b_zero, b))
    if a.ndim > 2 and b.ndim == 2 and not zeros[0].ndim:  # a linear layer is one tall product
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        return apply(INTEGER_MATMUL, rows, b, *zeros).reshape(*a.shape[:-1], b.shape[1])
    return apply(INTEGER_MATMUL, a, b, *zeros)


@importer("QLinearMatMul", settings=(1, 4, 6))
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = _for_rows(a_scale) * _scalar(b_scale) / _for_rows(y_scale)
    return requantized(matmul_integer(a, b, a_zero, b_zero), scale, _for_rows(y_zero))


@importer("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape | None = None,
    group: int = 1,
    kernel_shape: Shape | None = None,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    size, kernel = spatial_size(x), kernel_of(weight, kernel_shape)
    window = sliding_window(size, kernel, strides, dilations, pads, auto_pad)
    geometry = Geometry(window.stride, window.padding, window.dilation, group)
    require_size((x.shape[0], weight.shape[0], *geometry.output_size(size, kernel)), int32)
    zeros = _spread(_or_zero(weight_zero, weight), weight, 0).reshape(-1).expand(weight.shape[0])
    return apply(INTEGER_CONV, x, weight, _scalar(_or_zero(x_zero, x)), zeros, geometry=geometry)


@importer("QLinearConv", settings=(1, 4, 6))
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape | None = None,
    group: int = 1,
    kernel_shape: Shape | None = None,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    sums = conv_integer(
        x,
        weight,
        x_zero,
        weight_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + _spread(bias, sums, 1)
    scale = x_scale.reshape(()) * _spread(weight_scale, sums, 1) / y_scale.reshape(())
    return requantized(sums, scale, y_zero.reshape(()))
