"""The Gumbel distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
    Parameter,
    broadcast_all,
    clamped,
)
from wingrad.ops.random import rand_like

__all__ = ["Gumbel"]


class Gumbel(Distribution):
    """The distribution of maxima. Added to logits, its noise makes `argmax` a categorical draw."""

    has_rsample = True
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (self.scale * math.pi).square() / 6

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(clamped(rand_like(self.loc.expand(self._extended_shape(sample_shape)))))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        below = (self.loc - value) / self.scale
        return below - below.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - value) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)
