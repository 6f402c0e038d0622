"""Float operators between a dequantisation and a quantisation, and channels-last forms."""

from __future__ import annotations

from collections.abc import Callable
from operator import add, mul
from typing import Any

from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.onnx.importers.activations import leaky_relu
from wingrad.onnx.importers.pooling import average_pool, global_average_pool, max_pool
from wingrad.onnx.importers.quantization import dequantize_linear, qlinear_conv, quantize_linear
from wingrad.onnx.registry import IMPORTERS, microsoft_importer
from wingrad.ops.activations import sigmoid
from wingrad.ops.elementwise import where
from wingrad.ops.joining import cat
from wingrad.ops.sizes import distinct_axes

_Function = Callable[..., Tensor]

# These came before the standard ones had 16-bit levels.
microsoft_importer("QuantizeLinear", settings=(1,))(quantize_linear)
microsoft_importer("DequantizeLinear", settings=(1,))(dequantize_linear)


def _quantized(y: Tensor, scale: Tensor, zero_point: Tensor | None, like: Tensor) -> Tensor:
    """Without a zero point, the result has the type of the input."""
    return quantize_linear(y, scale, like.new_zeros(()) if zero_point is None else zero_point)


def _unary(operator: str, function: _Function) -> None:
    @microsoft_importer(operator, settings=(1, 3), attributes_of=function)
    def compute(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
        **attrs: Any,
    ) -> Tensor:
        y = function(dequantize_linear(x, x_scale, x_zero), **attrs)
        return _quantized(y, y_scale, y_zero, x)


def _pool(operator: str, pool: _Function) -> None:
    @microsoft_importer(operator, settings=(1, 3), attributes_of=pool)
    def compute(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attrs: Any,
    ) -> Tensor:
        x = x.movedim(-1, 1) if channels_last else x
        y = _quantized(pool(dequantize_linear(x, x_scale, x_zero), **attrs), y_scale, y_zero, x)
        return y.movedim(1, -1) if channels_last else y


def _binary(operator: str, function: _Function) -> None:
    @microsoft_importer(operator, settings=(1, 4, 6))
    def compute(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
        return _quantized(y, y_scale, y_zero, a)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    """Here `opset` is an attribute: that of the Softmax which was quantised."""
    softmax: _Function = IMPORTERS["Softmax"].function
    return softmax(x, opset=opset, axis=axis)


def _mean(x: Tensor, *, axes: Shape, keepdims: int) -> Tensor:
    return x.mean(distinct_axes(axes or range(x.ndim), x.ndim), bool(keepdims))


_unary("QLinearLeakyRelu", leaky_relu)
_unary("QLinearReduceMean", _mean)
_unary("QLinearSigmoid", sigmoid)
_unary("QLinearSoftmax", _softmax)
_pool("QLinearAveragePool", average_pool)
_pool("QLinearGlobalAveragePool", global_average_pool)
_binary("QLinearAdd", add)
_binary("QLinearMul", mul)


@microsoft_importer("QLinearConcat", settings=(0,))
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if len(inputs) % 3:
        raise ArgumentError("each tensor must be followed by its scale and its zero point")
    parts = [dequantize_linear(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return quantize_linear(cat(parts, axis), y_scale, y_zero)


@microsoft_importer("QLinearWhere", settings=(2, 5, 7))
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    choices = dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero)
    return quantize_linear(where(condition, *choices), y_scale, y_zero)


@microsoft_importer("QLinearConv", settings=(1, 4, 6), attributes_of=qlinear_conv)
def qlinear_conv_in_any_layout(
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
    channels_last: int = 0,
    **attrs: Any,
) -> Tensor:
    x = x.movedim(-1, 1) if channels_last else x
    y = qlinear_conv(
        x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias, **attrs
    )
    return y.movedim(1, -1) if channels_last else y


@microsoft_importer("NhwcMaxPool", attributes_of=max_pool)
def nhwc_max_pool(x: Tensor, **attrs: Any) -> Tensor:
    return max_pool(x.movedim(-1, 1), **attrs)[0].movedim(1, -1)
