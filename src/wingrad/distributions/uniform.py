"""The uniform distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
    Parameter,
    broadcast_all,
)
from wingrad.ops.random import rand_like

__all__ = ["Uniform"]


class Uniform(Distribution):
    """Numbers drawn evenly from `low` up to `high`."""

    has_rsample = True

    def __init__(self, low: Parameter, high: Parameter, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require("high - low", self.high - self.low, constraints.positive)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(rand_like(self.low.expand(self._extended_shape(sample_shape))))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (-self.entropy()).where((value >= self.low) & (value < self.high), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
