"""Filling a tensor with draws from other distributions, by inverting their probabilities."""

from __future__ import annotations

import math

import numpy as np

from wingrad.core.dtype import DType, Kind, float64
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError
from wingrad.ops.generator import Generator
from wingrad.ops.random import poisson, rand_like, randint_like, randn_like

__all__ = ["poisson"]


def _require_positive(method: str, name: str, value: float) -> None:
    if not value > 0:
        raise ArgumentError(f"{method}: {name} must be positive, not {value}")


def _fill_floats(method: str, target: Tensor, draws: Tensor) -> Tensor:
    if not target.is_floating_point():
        raise DTypeError(f"{method} of {target._spec}: the tensor must be floating-point")
    return target._assign(draws.to(target.dtype))


def _waits(like: Tensor, generator: Generator | None) -> Tensor:
    """Exponential numbers. They are never 0, since samplers divide by them or take their `log`."""
    uniform = rand_like(like, dtype=float64, generator=generator)
    return -uniform.clamp(min=2.0**-54).log()


@register_method("exponential_")
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponential numbers of the rate `lambd`, whose mean is `1 / lambd`."""
    _require_positive("exponential_", "lambd", lambd)
    return _fill_floats("exponential_", self, _waits(self, generator) / lambd)


@register_method("geometric_")
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, which has the probability `p`."""
    if not 0 < p < 1:
        raise ArgumentError(f"geometric_: p must lie between 0 and 1, not {p}")
    return self._assign((_waits(self, generator) / -math.log1p(-p)).ceil().to(self.dtype))


@register_method("cauchy_")
def cauchy_(
    self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with Cauchy numbers, half of which lie within `sigma` of `median`."""
    _require_positive("cauchy_", "sigma", sigma)
    angles = (rand_like(self, dtype=float64, generator=generator) - 0.5) * math.pi
    return _fill_floats("cauchy_", self, angles.tan() * sigma + median)


@register_method("log_normal_")
def log_normal_(
    self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this `mean` and `std`."""
    _require_positive("log_normal_", "std", std)
    logarithms = randn_like(self, dtype=float64, generator=generator) * std + mean
    return _fill_floats("log_normal_", self, logarithms.exp())


def _end_of_integers(dtype: DType) -> int:
    if dtype.kind is Kind.FLOAT:
        return 1 + (2 << np.finfo(dtype.numpy).nmant)
    return 2 if dtype.kind is Kind.BOOL else min(np.iinfo(dtype.numpy).max + 1, 2**63 - 1)


@register_method("random_")
def random_(
    self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None
) -> Tensor:
    """Fill with integers from `[from, to)`: `random_(to)` or `random_(from, to)`.

    Without `to`, they reach as far as the dtype holds every integer.
    """
    given = dict(zip(("to",) if len(bounds) == 1 and not named else ("from", "to"), bounds))  # noqa: B905
    if len(bounds) > 2 or named.keys() - ({"from", "to"} - given.keys()):
        raise ArgumentError(f"random_ takes the bounds from and to, not {bounds} and {named}")
    low, high = (given | named).get("from") or 0, (given | named).get("to")
    high = _end_of_integers(self.dtype) if high is None else high
    return self._assign(randint_like(self, low, high, generator=generator))
