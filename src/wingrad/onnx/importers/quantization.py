"""Linear quantisation, and the products of quantised tensors.

Products are summed in float64, which holds every int32 exactly.
"""

from __future__ import annotations

import numpy as np

from wingrad.core.dim import differ
from wingrad.core.dtype import DType, Kind, float64, int32, int64, uint8
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.onnx.importers.convolution import conv
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import stored_dtype, working_dtype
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


def _saturated(steps: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    if dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"quantised values must be integers, not {dtype.name}")
    levels = steps.round() if zero_point is None else steps.round() + zero_point.to(steps.dtype)
    limits = np.iinfo(dtype.numpy)
    return levels.clamp(limits.min, limits.max).to(dtype)


def _centred(x: Tensor, zero_point: Tensor | None, dtype: DType = float64) -> Tensor:
    return x.to(dtype) if zero_point is None else x.to(dtype) - zero_point.to(dtype)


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
    dtype = stored_dtype(output_dtype) if output_dtype else uint8
    if zero_point is not None:
        dtype, zero_point = zero_point.dtype, _spread(zero_point, x, axis, block_size)
    dividing = stored_dtype(precision) if precision else scale.dtype
    steps = x.to(dividing) / _spread(scale, x, axis, block_size).to(dividing)
    return _saturated(steps.float(), zero_point, dtype)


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
    if zero_point is not None:
        zero_point = _spread(zero_point, x, axis, block_size)
    return _centred(x, zero_point, dtype) * _spread(scale, x, axis, block_size).to(dtype)


def _for_rows(values: Tensor) -> Tensor:
    return values.unsqueeze(1) if values.ndim == 1 and values.numel() > 1 else _scalar(values)


def _scalar(values: Tensor) -> Tensor:
    return values.reshape(()) if values.numel() == 1 else values


@importer("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    left = _centred(a, None if a_zero is None else _for_rows(a_zero))
    return (left @ _centred(b, b_zero)).to(int64).to(int32)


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
    steps = matmul_integer(a, b, a_zero, b_zero).to(scale.dtype) * scale
    return _saturated(steps, _for_rows(y_zero), y_zero.dtype)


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
    sums = conv(
        _centred(x, None if x_zero is None else x_zero.reshape(())),
        _centred(weight, None if weight_zero is None else _spread(weight_zero, weight, 0)),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return sums.round().to(int64).to(int32)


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
    return _saturated(sums.to(scale.dtype) * scale, y_zero.reshape(()), y_zero.dtype)
