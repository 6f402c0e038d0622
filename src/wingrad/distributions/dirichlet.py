"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from wingrad.compositions.arranging import require_dimensions
from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
    broadcast_all,
)
from wingrad.distributions.gamma import log_gamma_draws

__all__ = ["Dirichlet"]


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the integral by which the density is divided."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def mean_log(concentration: Tensor) -> Tensor:
    """The expected logarithm of each share."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


class Dirichlet(Distribution):
    """Shares that sum to 1 along the last dimension. A larger `concentration` varies them less."""

    has_rsample = True
    arg_constraints: ClassVar = {"concentration": constraints.positive}

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        require_dimensions("Dirichlet", concentration, 1)
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.simplex

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = log_gamma_draws(self.concentration, self._extended_shape(sample_shape)).softmax(-1)
        limits = np.finfo(self.concentration.dtype.numpy)  # at 0 or 1 the density may be infinite
        return shares.to(self.concentration.dtype).clamp(
            float(limits.tiny), 1 - float(limits.epsneg)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.concentration - 1).xlogy(value).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        a = self.concentration
        return log_beta(a) - ((a - 1) * mean_log(a)).sum(-1)
