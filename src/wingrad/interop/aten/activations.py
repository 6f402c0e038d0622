"""Activations and their gradients, each of which stays one op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType
from wingrad.core.op import Op
from wingrad.core.spec import canonical_axis
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import activations
from wingrad.ops.elementwise import where

_SAME = "celu gelu hardsigmoid hardswish leaky_relu mish relu sigmoid silu softplus tanh"
for _name in _SAME.split():
    lowers(getattr(aten, _name).default)(getattr(activations, _name))


@lowers(aten.hardtanh.default)
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    if x.is_floating_point():
        return activations.hardtanh(x, low, high)
    return x.clamp(int(low), int(high))


@lowers(aten.elu.default)
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return where(x > 0, x * scale, (x.clamp(max=0) * input_scale).expm1() * (alpha * scale))


@lowers(aten.log_sigmoid_forward.default)
def log_sigmoid(x: Tensor) -> tuple[Any, ...]:
    return activations.logsigmoid(x), lambda: (-x.abs()).exp()


def _applying(op: Op) -> Callable[..., Tensor]:
    return lambda grad, kept, **attrs: apply(op, grad, kept, **attrs)


lowers(aten.gelu_backward.default)(_applying(activations.GELU_GRAD))
lowers(aten.hardswish_backward.default)(_applying(activations.HARDSWISH_GRAD))
lowers(aten.sigmoid_backward.default)(_applying(activations.SIGMOID_GRAD))
lowers(aten.silu_backward.default)(_applying(activations.SILU_GRAD))
lowers(aten.tanh_backward.default)(_applying(activations.TANH_GRAD))


@lowers(aten.threshold_backward.default)
def threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    if threshold == 0:
        return apply(activations.RELU_GRAD, grad, x)
    return where(x <= threshold, 0, grad)


@lowers(aten.hardtanh_backward.default)
def hardtanh_backward(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return apply(activations.HARDTANH_GRAD, grad, x, min_val=float(low), max_val=float(high))


@lowers(aten.hardsigmoid_backward.default)
def hardsigmoid_backward(grad: Tensor, x: Tensor) -> Tensor:
    return hardtanh_backward(grad / 6, x, -3, 3)


@lowers(aten.leaky_relu_backward.default)
def leaky_relu_backward(grad: Tensor, x: Tensor, slope: float, is_result: bool) -> Tensor:
    return apply(activations.LEAKY_RELU_GRAD, grad, x, negative_slope=float(slope))


@lowers(aten._softmax.default)
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return x.softmax(dim)


@lowers(aten._log_softmax.default)
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return x.log_softmax(dim)


def _softmax_backward(op: Op, grad: Tensor, y: Tensor, dim: int) -> Tensor:
    if not y.ndim:
        return _softmax_backward(op, grad.reshape(1), y.reshape(1), 0).reshape(())
    return apply(op, grad, y, axis=canonical_axis(dim, y.ndim))


@lowers(aten._softmax_backward_data.default)
def softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return _softmax_backward(activations.SOFTMAX_GRAD, grad, y, dim)


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return _softmax_backward(activations.LOG_SOFTMAX_GRAD, grad, y, dim)
