"""Initialisers. Each fills a tensor in place, off the tape, and returns it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from wingrad import pytorch
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.generator import Generator
from wingrad.ops.random import rand, randn

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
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
_draws = ContextVar("draws", default=True)


@contextmanager
def _undrawn() -> Iterator[None]:
    """For layers whose weights are about to be loaded: drawing them takes longer than that."""
    token = _draws.set(False)
    try:
        yield
    finally:
        _draws.reset(token)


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
    """Every element becomes `val`."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Every element becomes 0, as suits a bias."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Every element becomes 1, as suits a norm's scale."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, with zeros in any further rows or columns."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ fills a matrix, not a tensor of shape {tensor.shape}")
    return _fill(tensor, from_array(np.eye(tensor.shape[0], tensor.shape[1])))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes on as many channels of each group as it can, unchanged."""
    if not 3 <= tensor.ndim <= 5 or groups < 1 or tensor.shape[0] % groups:
        raise ShapeError(
            "dirac_ fills a weight of 3 to 5 dimensions whose first is a multiple of "
            f"groups={groups}, not the shape {tensor.shape}"
        )
    outputs, inputs, *kernel = tensor.shape
    values = np.zeros(tensor.shape, np.float32)
    middle: Any = (..., *(size // 2 for size in kernel))
    values[middle] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return _fill(tensor, from_array(values))


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Values drawn evenly from `a` to `b`."""
    return tensor.uniform_(a, b, generator=generator) if _draws.get() else tensor


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Values drawn from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator) if _draws.get() else tensor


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
    """Uniform values of variance `2 * gain**2 / (fan_in + fan_out)`, after Glorot and Bengio."""
    bound = math.sqrt(3) * _deviation(tensor, gain, "fan_avg")
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal values of variance `2 * gain**2 / (fan_in + fan_out)`, after Glorot and Bengio."""
    return normal_(tensor, 0.0, _deviation(tensor, gain, "fan_avg"), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform values of variance `gain**2 / fan`, after He et al. `a` is a leaky ReLU's slope."""
    bound = math.sqrt(3) * _deviation(tensor, calculate_gain(nonlinearity, a), mode)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal values of variance `gain**2 / fan`, after He et al. `a` is a leaky ReLU's slope."""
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


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal values, with zeros in a random share `sparsity` of each column."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_ fills a matrix, not a tensor of shape {tensor.shape}")
    ranks = rand(tensor.shape, generator=generator).argsort(0)
    values = std * randn(tensor.shape, generator=generator)
    return _fill(tensor, values.where(ranks >= math.ceil(sparsity * tensor.shape[0]), 0.0))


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


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs reach one output of a weight, and how many outputs one input reaches."""
    _require_weight(tensor)
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ArgumentError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _deviation(tensor: Tensor, gain: float, mode: str) -> float:
    if mode == "fan_avg":
        fan = sum(_calculate_fan_in_and_fan_out(tensor)) / 2
    else:
        fan = _calculate_correct_fan(tensor, mode)
    return gain / math.sqrt(fan) if fan else 0.0


# PyTorch's private and former names, which published models call.
_no_grad_fill_, _no_grad_zero_, _no_grad_trunc_normal_ = constant_, zeros_, trunc_normal_
_no_grad_normal_ = normal = normal_
_no_grad_uniform_ = uniform = uniform_
constant, dirac, eye, orthogonal, sparse = constant_, dirac_, eye_, orthogonal_, sparse_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_


pytorch.mirror(__name__)
