"""The beta distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.dirichlet import Dirichlet
from wingrad.distributions.distribution import (
    Distribution,
    Parameter,
    broadcast_all,
)
from wingrad.ops.joining import stack

__all__ = ["Beta"]


class Beta(Distribution):
    """Numbers from 0 to 1, such as mixup's weights. `concentration1` draws them towards 1."""

    has_rsample = True
    arg_constraints: ClassVar = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, (), validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.unit_interval

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
