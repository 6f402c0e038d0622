"""Activation functions.

The common ones are single ops, each with a fused gradient op that takes the incoming gradient and
the one tensor that the forward pass kept. The others are composed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, Kind
from wingrad.core.op import Array, Call, Gradients, Kernel, Op
from wingrad.core.spec import canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.elementwise import where
from wingrad.ops.pointwise import FLOATING, NUMERIC, as_float, pointwise, unary_function, widened
from wingrad.ops.promotion import require_tensor
from wingrad.ops.scans import accumulator
from wingrad.ops.unary import map_values


def _activation(
    name: str,
    kernel: Kernel,
    chain: Callable[..., Tensor],
    *,
    keeps_output: bool = False,
    kinds: tuple[Kind, ...] = FLOATING,
) -> tuple[Op, Op]:
    """An activation, and the op `chain(grad, its input or output)` that is its gradient."""
    fused = Composite(f"{name}_grad", chain, infer=pointwise(FLOATING))

    def gradient(call: Call, grad: Tensor, **attrs: Any) -> Gradients:
        return [apply(fused, grad, call.output if keeps_output else call.inputs[0], **attrs)]

    keeps = not keeps_output
    return Op(name, pointwise(kinds), kernel, gradient, keeps=keeps, keeps_outputs=not keeps), fused


@widened
def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]


_Values = TypeVar("_Values", Array, Tensor)
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_logit(x: _Values) -> _Values:
    """The approximation `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which does not cancel."""
    return 2 * _GELU_SCALE * (x + _GELU_CUBIC * x * x * x)


@widened
def _gelu(x: Array, *, approximate: str) -> Array:
    if approximate == "tanh":
        return x * _sigmoid(_gelu_logit(x))
    return 0.5 * x * map_values(math.erfc, -math.sqrt(0.5) * x)


def _gelu_chain(grad: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    # gelu(x) = x * cdf(x), where cdf is the normal distribution's or approximates it.
    if approximate == "tanh":
        logit = _gelu_logit(x)
        cdf = sigmoid(logit)
        density = cdf * sigmoid(-logit) * (1 + 3 * _GELU_CUBIC * x * x) * (2 * _GELU_SCALE)
    else:
        cdf = ((x * math.sqrt(0.5)).erf() + 1) * 0.5
        density = (x * x * -0.5).exp() * (_GELU_SCALE / 2)
    return grad * (cdf + x * density)


def _silu_chain(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _hardswish_chain(grad: Tensor, x: Tensor) -> Tensor:
    return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad))


RELU, RELU_GRAD = _activation(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda grad, y: where(y <= 0, 0, grad),
    keeps_output=True,
    kinds=NUMERIC,
)
SIGMOID, SIGMOID_GRAD = _activation(
    "sigmoid", _sigmoid, lambda grad, y: grad * (1 - y) * y, keeps_output=True
)
TANH, TANH_GRAD = _activation(
    "tanh", np.tanh, lambda grad, y: grad * (1 - y * y), keeps_output=True
)
GELU, GELU_GRAD = _activation("gelu", _gelu, _gelu_chain)
SILU, SILU_GRAD = _activation("silu", widened(lambda x: x * _sigmoid(x)), _silu_chain)
LEAKY_RELU, LEAKY_RELU_GRAD = _activation(
    "leaky_relu",
    widened(lambda x, *, negative_slope: np.where(x > 0, x, x * negative_slope)),
    lambda grad, x, *, negative_slope: where(x > 0, grad, grad * negative_slope),
)
HARDTANH, HARDTANH_GRAD = _activation(
    "hardtanh",
    lambda x, *, min_val, max_val: np.clip(x, min_val, max_val),
    lambda grad, x, *, min_val, max_val: where((x <= min_val) | (x >= max_val), 0, grad),
)
HARDSWISH, HARDSWISH_GRAD = _activation(
    "hardswish", widened(lambda x: x * np.clip(x + 3, 0, 6) / 6), _hardswish_chain
)

sigmoid = unary_function(SIGMOID, doc="`1 / (1 + exp(-x))`, which goes from 0 to 1.")
tanh = unary_function(TANH, doc="The hyperbolic tangent, which goes from -1 to 1.")


@register_method("relu")
def relu(input: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return apply(RELU, input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return apply(LEAKY_RELU, input, negative_slope=float(negative_slope))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution's CDF at `x`, or with "tanh" an approximation of it."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return apply(GELU, input, approximate=approximate)


def silu(input: Tensor) -> Tensor:
    return apply(SILU, input)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    if min_val > max_val:
        raise ArgumentError(f"min_val={min_val} cannot exceed max_val={max_val}")
    if require_tensor(input, "hardtanh").dtype.kind is Kind.INTEGER:
        return input.clamp(int(min_val), int(max_val))
    return apply(HARDTANH, input, min_val=float(min_val), max_val=float(max_val))


def relu6(input: Tensor) -> Tensor:
    return hardtanh(input, 0, 6)


def hardsigmoid(input: Tensor) -> Tensor:
    return (apply(HARDTANH, input, min_val=-3.0, max_val=3.0) + 3) / 6


def hardswish(input: Tensor) -> Tensor:
    return apply(HARDSWISH, input)


# In the functions below, the branch that `where` discards is clamped too: were it to overflow,
# its gradient would be 0 * inf.


def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    return where(input > 0, input, input.clamp(max=0).expm1() * alpha)


def selu(input: Tensor) -> Tensor:
    return elu(input, 1.6732632423543772) * 1.0507009873554805


def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    if alpha == 0:
        raise ArgumentError("the alpha of celu cannot be 0")
    return where(input > 0, input, (input.clamp(max=0) / alpha).expm1() * alpha)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, which stays finite for a very negative `x`."""
    # min(x, 0) - log(1 + exp(-|x|)), with 0 on one side of both, for the right slope there.
    input = as_float(input)  # negating an integer may wrap
    is_negative = input < 0
    return where(is_negative, input, 0) - where(is_negative, input, -input).exp().log1p()


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and simply `x` where `beta * x` exceeds `threshold`."""
    input = as_float(input)
    scaled = input * beta
    return where(scaled > threshold, input, logsigmoid(-scaled) / -beta)


def mish(input: Tensor) -> Tensor:
    return input * tanh(-logsigmoid(-as_float(input)))


@register_method("hardshrink")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 where `|x| <= lambd`, and `x` elsewhere."""
    return input.masked_fill(require_tensor(input, "hardshrink").abs() <= lambd, 0)


@register_method("prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one slope for all channels, or one for each."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(f"prelu of {input._spec} takes 1 or {channels} slopes, not {weight._spec}")
    slopes = weight.reshape((weight.numel(), *[1] * (input.ndim - 2)) if input.ndim else ())
    return where(input > 0, input, input * slopes)


def _shifted(x: Array, axis: int) -> Array:
    return x - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


def _total(x: Array, axis: int) -> Array:
    return np.add.reduce(x, axis, accumulator(x), keepdims=True).astype(x.dtype)


@widened
def _softmax(x: Array, *, axis: int) -> Array:
    weights = np.exp(_shifted(x, axis))
    return weights / _total(weights, axis)


@widened
def _log_softmax(x: Array, *, axis: int) -> Array:
    shifted = _shifted(x, axis)
    # The total is 1 + rest. Leaving that 1 out keeps the digits of a result near zero.
    is_top = shifted == 0
    ties = is_top.sum(axis, x.dtype, keepdims=True) - 1
    rest = _total(np.where(is_top, 0, np.exp(shifted)), axis) + ties
    return shifted - np.log1p(rest)  # type: ignore[no-any-return]


SOFTMAX_GRAD = Composite(
    "softmax_grad",
    lambda grad, y, axis: y * (grad - (grad * y).sum(axis, keepdim=True)),
    infer=lambda grad, y, axis: y,
)
LOG_SOFTMAX_GRAD = Composite(
    "log_softmax_grad",
    lambda grad, y, axis: grad - y.exp() * grad.sum(axis, keepdim=True),
    infer=lambda grad, y, axis: y,
)


def _softmax_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    return [apply(SOFTMAX_GRAD, grad, call.output, axis=axis)]


def _log_softmax_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    return [apply(LOG_SOFTMAX_GRAD, grad, call.output, axis=axis)]


SOFTMAX = Op("softmax", pointwise(FLOATING), _softmax, _softmax_gradient, keeps_outputs=True)
LOG_SOFTMAX = Op(
    "log_softmax", pointwise(FLOATING), _log_softmax, _log_softmax_gradient, keeps_outputs=True
)


def _normalize(op: Op, input: Tensor, dim: int | None, dtype: DType | None) -> Tensor:
    require_tensor(input, op.name)
    if dim is None:
        raise ArgumentError(f"{op.name} needs the dimension to normalise, such as dim=-1")
    axis = canonical_axis(dim, input.ndim)
    input = input.to(dtype) if dtype else input
    if not input.ndim:
        return apply(op, input.reshape(1), axis=axis).reshape(())
    return apply(op, input, axis=axis)


@register_method("softmax")
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along `dim`, without overflow. `dtype` casts `x` first."""
    return _normalize(SOFTMAX, input, dim, dtype)


@register_method("log_softmax")
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """`log(softmax(x))` along `dim`, which stays finite where the softmax rounds to 0."""
    return _normalize(LOG_SOFTMAX, input, dim, dtype)
