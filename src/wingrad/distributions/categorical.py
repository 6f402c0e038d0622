"""The distribution of a choice among classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wingrad.compositions.arranging import require_dimensions
from wingrad.compositions.searching import searchsorted
from wingrad.core.spec import broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
    clamped,
    only_one,
)
from wingrad.ops.random import rand_like

__all__ = ["Categorical"]


def weighted(probs: Tensor, logs: Tensor) -> Tensor:
    """`probs * logs`, in which a class that is masked with `-inf` adds nothing."""
    return probs * logs.masked_fill((probs == 0) & ~logs.isfinite(), 0)


class Categorical(Distribution):
    """An index into the last dimension, drawn in proportion to `probs` or to `exp(logits)`."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given, self._is_logits = only_one(probs, logits), probs is None
        require_dimensions("Categorical", given, 1)
        super().__init__(given.shape[:-1], (), validate_args)
        if self._is_logits:
            self._given = given.log_softmax(-1)
            self._require("logits", self._given, constraints.real)
        else:
            self._given = given / given.sum(-1, keepdim=True)
            self._require("probs", self._given, constraints.nonnegative)

    @property
    def probs(self) -> Tensor:
        """The probability of each class."""
        return self._given.exp() if self._is_logits else self._given

    @property
    def logits(self) -> Tensor:
        """The logarithm of each class's probability."""
        return self._given if self._is_logits else clamped(self._given).log()

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._given.shape[-1] - 1)

    @property
    def mode(self) -> Tensor:
        return self._given.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        totals = self.probs.detach().double().cumsum(-1)
        whole = totals[..., -1:].expand(*self.batch_shape, math.prod(sample_shape))
        classes = searchsorted(totals[..., :-1], rand_like(whole) * whole, right=True)
        return classes.movedim(-1, 0).reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        shape = broadcast_shapes(value.shape, self.batch_shape)
        classes = value.long().expand(shape)[..., None]
        return self.logits.expand(*shape, -1).gather(-1, classes)[..., 0]

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)
