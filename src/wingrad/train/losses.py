"""What the trainer knows of a loss: beforehand from its type, and afterwards from what it did."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn import functional
from wingrad.nn.functional import averaging
from wingrad.nn.layers.loss import _Loss

Loss = Callable[[Any, Any], Tensor]

_IGNORED = -100


class Score(NamedTuple):
    """A loss of one batch. A traced step returns it, so it holds tensors and plain values."""

    value: Tensor
    reduction: Literal["mean", "sum"] | None  # None unless a built-in loss has made the value
    divisor: Tensor | int  # of such a mean
    divisors: tuple[Tensor, ...]  # of all the means in it that skip or weight their targets
    ignored: tuple[int, ...]  # the targets that do not count

    def is_empty(self) -> bool:
        """Whether it has a mean over nothing, which is NaN although nothing has gone wrong."""
        return any(each.item() == 0 for each in self.divisors)


def score(loss: Loss, outputs: Any, targets: Any) -> Score:
    with averaging.noting_reductions():
        value = loss(outputs, targets)
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = value._spec if isinstance(value, Tensor) else type(value).__name__
            raise ShapeError(
                f"the loss must give one number in a tensor, not a {found}; use its mean"
            )
        inner, whole = averaging.reductions(), averaging.reduction_of(value)
    divisors = tuple(each.divisor for each in inner if isinstance(each.divisor, Tensor))
    named = [getattr(loss, "ignore_index", None), *(each.ignore_index for each in inner)]
    ignored = tuple(sorted({_IGNORED, *(each for each in named if isinstance(each, int))}))
    if whole is not None and whole.divisor is not None:
        return Score(value, "mean", whole.divisor, divisors, ignored)
    is_sum = whole is not None or getattr(loss, "reduction", None) == "sum"
    return Score(value, "sum" if is_sum else None, 1, divisors, ignored)


def _function_of(loss: object) -> object:
    if isinstance(loss, partial):
        return _function_of(loss.func)
    return getattr(type(loss), "_function", None) if isinstance(loss, _Loss) else loss


def classifies(loss: object) -> bool:
    return _function_of(loss) in (functional.cross_entropy, functional.nll_loss)


def binary_threshold(loss: object) -> float | None:
    """Under a binary loss each output is a yes or a no, as a probability or as a logit."""
    function = _function_of(loss)
    if function is functional.binary_cross_entropy:
        return 0.5
    of_logits = functional.binary_cross_entropy_with_logits, functional.multilabel_soft_margin_loss
    return 0.0 if function in of_logits else None


def is_separable(loss: object) -> bool:
    """Whether it is known to add up terms of one sample each, so ranks can take a part each."""
    if isinstance(loss, nn.Module):
        is_plain = isinstance(loss, _Loss) and type(loss).__module__ == _Loss.__module__
        if not is_plain or loss._forward_hooks or loss._forward_pre_hooks:
            return False
        settings = vars(loss) | loss._buffers
    else:
        if isinstance(loss, partial) and (loss.args or isinstance(loss.func, nn.Module)):
            return False
        settings = loss.keywords if isinstance(loss, partial) else {}
    if getattr(_function_of(loss), "__module__", None) != functional.cross_entropy.__module__:
        return False
    # Only a weight by class is surely none by sample. With smoothing, a part whose targets have no
    # weight would still add to the sum.
    return settings.get("weight") is None or (
        classifies(loss) and not settings.get("label_smoothing")
    )
