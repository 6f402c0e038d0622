"""The base class of distributions, and what their constructors share."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from wingrad.core.dim import differ
from wingrad.core.mode import Symbol, grad_mode, mode
from wingrad.core.size import Size
from wingrad.core.spec import Shape, broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.creation import full
from wingrad.ops.promotion import Promotion, promote, require_tensor

__all__ = ["Distribution"]


Parameter = Tensor | float


class Distribution:
    """A batch of `batch_shape` independent distributions, whose values have `event_shape`.

    Unless `validate_args` is False, parameters and values are checked in eager mode. A trace reads
    no values, and so checks none.
    """

    has_rsample = False
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in getattr(self, "arg_constraints", {}).items():
            if isinstance(value := vars(self).get(name), Tensor):
                self._require(name, value, constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for all distributions that are given no `validate_args`."""
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The dimensions along which the parameters differ, and the draws are independent."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The dimensions of one value, which has one probability."""
        return self._event_shape

    @property
    def support(self) -> constraints.Constraint:
        """The values that can be drawn."""
        return constraints.real

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The expected square of each element's distance from its mean."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws without gradients, in the shape `sample_shape + batch_shape + event_shape`."""
        with grad_mode(False):
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are a function of the parameters and of noise, so gradients reach those."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each value's probability, or of its density."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability that a draw is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile: the draw at which `cdf` reaches the probability `value`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """How many equally likely values would have this entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distribution, with its parameters broadcast to a larger `batch_shape`."""
        result, rank = copy(self), len(self.batch_shape)
        for name, value in vars(self).items():
            if isinstance(value, Tensor | Distribution):
                own = value.shape if isinstance(value, Tensor) else value.batch_shape
                vars(result)[name] = value.expand((*batch_shape, *own[rank:]))
        result._batch_shape = Size(batch_shape)
        return result

    def __repr__(self) -> str:
        shapes = f"batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)}"
        return f"{type(self).__name__}({shapes})"

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _validate_sample(self, value: Tensor) -> None:
        require_tensor(value, type(self).__name__)
        events = value.shape[max(value.ndim - len(self.event_shape), 0) :]
        if len(events) != len(self.event_shape) or any(map(differ, events, self.event_shape)):
            raise ShapeError(f"a value of {self} must end in its event_shape, unlike {value._spec}")
        self._require("a value", value, self.support)

    def _require(self, name: str, value: Tensor, constraint: constraints.Constraint) -> None:
        if self._validate_args and mode.recorder is None:
            is_valid = constraint.check(value.detach()).all()
            if not (isinstance(is_valid._data, Symbol) or is_valid):
                raise ArgumentError(
                    f"{type(self).__name__}: {name} must be {constraint}, not {value}"
                )

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")


def broadcast_all(*parameters: Parameter) -> tuple[Tensor, ...]:
    """Floats of one shape. Numbers take the dtype and the device of the tensors among them."""
    if not any(isinstance(each, Tensor) for each in parameters):
        parameters = (full((), float(parameters[0])), *parameters[1:])
    tensors = promote(*parameters, rule=Promotion.FLOAT)
    shape = broadcast_shapes(*(each.shape for each in tensors))
    return tuple(each if each.shape == shape else each.expand(shape) for each in tensors)


def only_one(probs: Parameter | None, logits: Parameter | None) -> Tensor:
    """Whichever was given."""
    given = [each for each in (probs, logits) if each is not None]
    if len(given) != 1:
        raise ArgumentError("pass either probs or logits, and not both")
    return broadcast_all(*given)[0]


def clamped(probs: Tensor) -> Tensor:
    """Probabilities kept away from 0 and 1, so that logits and their gradients are finite."""
    margin = float(np.finfo(probs.dtype.numpy).eps)
    return probs.clamp(margin, 1 - margin)


def sum_last(value: Tensor, count: int) -> Tensor:
    return value.sum(tuple(range(-count, 0))) if count else value
