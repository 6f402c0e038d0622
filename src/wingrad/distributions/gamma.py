"""The gamma distribution, from whose draws several others are made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from wingrad.autograd.function import Function, once_differentiable
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
    Parameter,
    broadcast_all,
)
from wingrad.ops.random import rand_like, randn_like

__all__ = ["Gamma"]


_TRIES = 8  # each is accepted 19 times in 20 or more, so all fail for one draw in 10**10
_NODES = 32
_DECAY = 25  # an integral ends where its weight has fallen by this many nats


def log_gamma_draws(concentration: Tensor, shape: Shape) -> Tensor:
    """The logarithms of draws with the rate 1, in float64. The draws themselves may underflow."""
    a = concentration.double().expand(shape)
    logs = _marsaglia_tsang(a.detach() + 1)
    if a.requires_grad:
        logs = _FollowsConcentration.apply(a, logs)
    return logs + (-rand_like(a)).log1p() / a  # Gamma(a) is Gamma(a + 1) * U ** (1 / a)


class _FollowsConcentration(Function):
    """Gives draws of Gamma(a + 1) their first derivative. As in PyTorch, they have no second."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, logs: Tensor) -> Tensor:
        ctx.save_for_backward(a, logs)
        return logs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        a, logs = ctx.saved_tensors
        return grad * _slope(a + 1, logs), None


def _marsaglia_tsang(a: Tensor) -> Tensor:
    """Rejection sampling for `a` of 1 or more. A fixed number of tries lets it be traced."""
    d = a - 1 / 3
    normals = randn_like(a.expand(_TRIES, *a.shape))
    logs = 3 * (normals / (9 * d).sqrt()).log1p()  # NaN for a negative cube, which then fails
    is_accepted = rand_like(normals).log() < normals.square() / 2 + d * (logs - logs.expm1())
    first = is_accepted.long().argmax(0, keepdim=True)
    return d.log() + logs.where(is_accepted, 0).gather(0, first)[0]


def _slope(a: Tensor, logs: Tensor) -> Tensor:
    """How fast the logarithm of a draw moves with `a`, if its quantile stays the same.

    With p the density of u = log(x), that is the integral of (t - digamma(a)) * p(t) / p(u) from
    u to either infinity. On the side away from the mean it has one sign, so nothing cancels.
    """
    x, excess = logs.exp(), logs - a.digamma()
    upward = (_DECAY / x + (2 * _DECAY / x).sqrt()).log1p()
    reach = upward.where(excess > 0, -_DECAY / a - (2 * _DECAY / a).sqrt())
    nodes, weights = (a.new_tensor(each) for each in np.polynomial.legendre.leggauss(_NODES))
    steps = reach[..., None] * (nodes + 1) / 2
    ratios = (a[..., None] * steps - x[..., None] * steps.expm1()).exp()
    return reach / 2 * ((excess[..., None] + steps) * ratios * weights).sum(-1)


class Gamma(Distribution):
    """Positive numbers, whose density is `x ** (concentration - 1) * exp(-rate * x)`, scaled."""

    has_rsample = True
    arg_constraints: ClassVar = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = (
            log_gamma_draws(self.concentration, self._extended_shape(sample_shape)).exp()
            / self.rate
        )
        return draws.to(self.rate.dtype).clamp(min=float(np.finfo(self.rate.dtype.numpy).tiny))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        a = self.concentration
        return a * self.rate.log() + (a - 1).xlogy(value) - self.rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()
