"""The native form of each activation op."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from wingrad.backends.cpu import _native
from wingrad.core.op import Op
from wingrad.ops import activations as ops
from wingrad.ops import fused
from wingrad.ops.unary import ERF

Unary = _native.Unary
Activation = tuple[Unary, float, float]

# Each takes the op's attributes.
ACTIVATIONS: dict[Op, Callable[..., Activation]] = {
    ops.RELU: lambda: (Unary.CLAMP, 0.0, inf),
    ops.HARDTANH: lambda min_val, max_val: (Unary.CLAMP, float(min_val), float(max_val)),
    ops.LEAKY_RELU: lambda negative_slope: (Unary.LEAKY_RELU, negative_slope, 0.0),
    ops.SIGMOID: lambda: (Unary.SIGMOID, 0.0, 0.0),
    ops.TANH: lambda: (Unary.TANH, 0.0, 0.0),
    ops.GELU: lambda approximate: (
        Unary.GELU_TANH if approximate == "tanh" else Unary.GELU,
        0.0,
        0.0,
    ),
    ops.SILU: lambda: (Unary.SILU, 0.0, 0.0),
    ops.HARDSWISH: lambda: (Unary.HARDSWISH, 0.0, 0.0),
    ERF: lambda: (Unary.ERF, 0.0, 0.0),
}


def native_activation(activation: fused.Activation | None) -> Activation | None:
    return ACTIVATIONS[activation.op](**dict(activation.attrs)) if activation else None


# The activation of which each op is the gradient.
GRADIENTS: dict[Op, Op] = {
    ops.RELU_GRAD: ops.RELU,
    ops.HARDTANH_GRAD: ops.HARDTANH,
    ops.LEAKY_RELU_GRAD: ops.LEAKY_RELU,
    ops.SIGMOID_GRAD: ops.SIGMOID,
    ops.TANH_GRAD: ops.TANH,
    ops.GELU_GRAD: ops.GELU,
    ops.SILU_GRAD: ops.SILU,
    ops.HARDSWISH_GRAD: ops.HARDSWISH,
}
