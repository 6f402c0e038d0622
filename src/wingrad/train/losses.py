"""What a loss is a mean or a sum over, which says how to join the ranks' losses into one."""

from __future__ import annotations

from typing import Any, Literal

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn import functional

IGNORED = -100


def scalar(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = loss._spec if isinstance(loss, Tensor) else type(loss).__name__
        raise ShapeError(f"the loss must give one number in a tensor, not a {found}; use its mean")
    return loss


def classifies(loss: object) -> bool:
    is_layer = isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss)
    return is_layer or loss in (functional.cross_entropy, functional.nll_loss)


def reduction_of(loss: object) -> Literal["mean", "sum"]:
    return "sum" if getattr(loss, "reduction", None) == "sum" else "mean"


def divisor(loss: object, targets: Any) -> Tensor | None:
    """That of a mean over classes, which skips and weights its targets. None for the samples."""
    if not classifies(loss) or not isinstance(targets, Tensor) or targets.dtype.is_floating_point:
        return None
    counted, weight = (
        targets != getattr(loss, "ignore_index", IGNORED),
        getattr(loss, "weight", None),
    )
    return (counted if weight is None else weight[targets.long() * counted] * counted).sum()
