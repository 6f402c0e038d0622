"""The activations that take `inplace`. The others come straight from `wingrad.ops`."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.ops import activations
from wingrad.ops.inplace import deliver


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.relu(input), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.relu6(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return deliver(input, activations.leaky_relu(input, negative_slope), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return deliver(input, activations.elu(input, alpha), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return deliver(input, activations.celu(input, alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.selu(input), inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.silu(input), inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.mish(input), inplace)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    return deliver(input, activations.hardtanh(input, min_val, max_val), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.hardsigmoid(input), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return deliver(input, activations.hardswish(input), inplace)
