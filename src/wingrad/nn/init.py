"""Initialisers. Each fills a tensor in place, off the tape, and returns it."""

from __future__ import annotations

import math

import numpy as np

from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.generator import Generator
from wingrad.ops.random import rand, randn

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_UNIT_GAIN = ["linear", "sigmoid"] + [
    f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)
]
_GAINS = dict.fromkeys(_UNIT_GAIN, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' deviation that makes up for a nonlinearity."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(
            f"no gain is known for {nonlinearity!r}; use one of {[*_GAINS, 'leaky_relu']}"
        )
    return _GAINS[nonlinearity]


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ fills a matrix, not a tensor of shape {tensor.shape}")
    return _fill(tensor, from_array(np.eye(tensor.shape[0], tensor.shape[1])))


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal values, of which only those in [a, b] are kept."""
    if not (a < b and std > 0):
        raise ArgumentError(f"trunc_normal_ needs a < b and std > 0, not {a=}, {b=}, {std=}")
    low, high = (a - mean) / std, (b - mean) / std
    # Rejection sampling. Normal proposals suit a wide interval about the mean; elsewhere uniform
    # ones are drawn from the part of the interval in which the density is not negligible.
    mode = min(max(0.0, low), high)
    is_wide = mode == 0 and high - low > 2
    reach = math.sqrt(mode**2 + 80)
    start, end = max(low, -reach), min(high, reach)
    kept = np.empty(0)
    while kept.size < tensor.numel():
        count = max(tensor.numel(), 64)
        if is_wide:
            draws = randn(count, generator=generator)._array()
            accepted = (low <= draws) & (draws <= high)
        else:
            position, chance = rand(2, count, generator=generator).double()._array()
            draws = start + (end - start) * position
            accepted = chance < np.exp((mode**2 - draws**2) / 2)
        kept = np.concatenate([kept, draws[accepted]])
    return _fill(tensor, from_array(np.clip(mean + std * kept[: tensor.numel()], a, b)))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    bound = math.sqrt(3) * _deviation(tensor, gain, "fan_avg")
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _deviation(tensor, gain, "fan_avg"), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    bound = math.sqrt(3) * _deviation(tensor, calculate_gain(nonlinearity, a), mode)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(
        tensor, 0.0, _deviation(tensor, calculate_gain(nonlinearity, a), mode), generator
    )


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns. Later dimensions count as columns."""
    _require_weight(tensor)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = randn(max(rows, columns), min(rows, columns), generator=generator).double()
    q, r = np.linalg.qr(tall._array())
    q = gain * q * np.sign(np.diag(r))  # without the signs, QR's result is not uniformly random
    return _fill(tensor, from_array(q if rows >= columns else q.T))


def _reset_layer(weight: Tensor, bias: Tensor | None) -> None:
    """The default of linear and convolution layers: uniform within 1 / sqrt(fan_in)."""
    bound = _deviation(weight, 1.0, "fan_in")
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


@no_grad()
def _fill(tensor: Tensor, values: Tensor) -> Tensor:
    return tensor.copy_(values.reshape(tensor.shape))


def _require_weight(tensor: Tensor) -> None:
    if tensor.ndim < 2:
        raise ShapeError(
            f"this initialiser needs a weight of 2 or more dimensions, not the shape {tensor.shape}"
            "; fill a bias with zeros_ or uniform_"
        )


def _deviation(tensor: Tensor, gain: float, mode: str) -> float:
    _require_weight(tensor)
    outputs, inputs, *kernel = tensor.shape
    channels = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}
    if mode not in channels:
        raise ArgumentError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    fan = channels[mode] * math.prod(kernel)
    return gain / math.sqrt(fan) if fan else 0.0
