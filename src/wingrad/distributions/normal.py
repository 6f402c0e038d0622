"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
    Parameter,
    broadcast_all,
)
from wingrad.ops.random import randn_like

__all__ = ["Normal"]


LOG_TAU = math.log(math.tau)


class Normal(Distribution):
    """The Gaussian with the mean `loc` and the standard deviation `scale`.

    ```python
    mean = wg.zeros(3, requires_grad=True)
    wg.distributions.Normal(mean, 0.1).rsample().sum().backward()
    assert mean.grad.tolist() == [1, 1, 1]
    ```
    """

    has_rsample = True
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * randn_like(
            self.loc.expand(self._extended_shape(sample_shape))
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(((value - self.loc) / self.scale).square() + LOG_TAU) / 2 - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return (1 + LOG_TAU) / 2 + self.scale.log()
