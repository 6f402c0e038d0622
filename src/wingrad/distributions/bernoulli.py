"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.categorical import weighted
from wingrad.distributions.distribution import (
    Distribution,
    Parameter,
    clamped,
    only_one,
)
from wingrad.ops.activations import logsigmoid

__all__ = ["Bernoulli"]


class Bernoulli(Distribution):
    """1 with the probability `probs`, or `sigmoid(logits)`, and otherwise 0."""

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._given, self._is_logits = only_one(probs, logits), probs is None
        super().__init__(self._given.shape, (), validate_args)
        if self._is_logits:
            self._require("logits", self._given, constraints.real)
        else:
            self._require("probs", self._given, constraints.unit_interval)

    @property
    def probs(self) -> Tensor:
        """The probability of a 1."""
        return self._given.sigmoid() if self._is_logits else self._given

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a 1."""
        if self._is_logits:
            return self._given
        probs = clamped(self._given)
        return probs.log() - (-probs).log1p()

    @property
    def support(self) -> constraints.Constraint:
        return constraints.boolean

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self._given.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._expected_log_prob(value.to(self._given.dtype))

    def entropy(self) -> Tensor:
        return -self._expected_log_prob(self.probs)

    def _expected_log_prob(self, ones: Tensor) -> Tensor:
        """For values of which the fraction `ones` is 1. What never occurs may have any logit."""
        logits = self.logits
        return weighted(ones, logsigmoid(logits)) + weighted(1 - ones, logsigmoid(-logits))
