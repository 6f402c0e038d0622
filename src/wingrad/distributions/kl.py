"""The Kullback-Leibler divergence, with a rule for each pair of distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, TypeVar

from wingrad.core.tensor import Tensor
from wingrad.distributions.bernoulli import Bernoulli
from wingrad.distributions.beta import Beta
from wingrad.distributions.categorical import Categorical, weighted
from wingrad.distributions.dirichlet import Dirichlet, log_beta, mean_log
from wingrad.distributions.distribution import (
    Distribution,
    sum_last,
)
from wingrad.distributions.gamma import Gamma
from wingrad.distributions.independent import Independent
from wingrad.distributions.multivariate_normal import (
    MultivariateNormal,
    half_log_determinant,
    whitened_square,
)
from wingrad.distributions.normal import Normal
from wingrad.distributions.uniform import Uniform
from wingrad.ops.activations import logsigmoid

__all__ = ["kl_divergence", "register_kl"]


_Rule = TypeVar("_Rule", bound=Callable[[Any, Any], Tensor])
_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """A decorator that makes `rule(p, q)` the divergence for two classes and their subclasses."""

    def register(rule: _Rule) -> _Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expected value under `p` of `p.log_prob(x) - q.log_prob(x)`, in closed form."""
    for pair in product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise _no_rule(p, q)


def _no_rule(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence has no rule for {p} and {q}; add one with register_kl, or average "
        "p.log_prob(x) - q.log_prob(x) over draws from p"
    )


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + distance.square() - 1) / 2 - ratio.log()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = whitened_square(q.scale_tril, p.scale_tril)
    distance = whitened_square(q.scale_tril, (p.loc - q.loc)[..., None])
    widening = half_log_determinant(q.scale_tril) - half_log_determinant(p.scale_tril)
    return (spread + distance - p.event_shape[0]) / 2 + widening


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


def _terms(p: Tensor, log_p: Tensor, is_ruled_out: Tensor, log_q: Tensor) -> Tensor:
    """What each class adds. One that can occur, and that `q` rules out, adds infinity."""
    return weighted(p, log_p - log_q).masked_fill(is_ruled_out & (p > 0), math.inf)


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _terms(p.probs, p.logits, q.probs == 0, q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _terms(p.probs, logsigmoid(p.logits), q.probs == 0, logsigmoid(q.logits))
    return ones + _terms(1 - p.probs, logsigmoid(-p.logits), q.probs == 1, logsigmoid(-q.logits))


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * mean_log(a)).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_rule(p, q)
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
