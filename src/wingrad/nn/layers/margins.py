"""Distances, and the losses that ask for a margin between right and wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.nn.layers.loss import Switch, _Loss, _OfTarget, _WeightedLoss
from wingrad.nn.module import Module


class CosineSimilarity(Module):
    """The cosine of the angle between two inputs' vectors along `dim`, which it drops."""

    _shown = ("dim", "eps")

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """Two inputs (..., D) to the `p`-norm distances (...) of their matching vectors."""

    _shown = ("norm", "eps", "keepdim")

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)


class SoftMarginLoss(_OfTarget):
    """The logistic loss of scores, against a target of their shape that holds 1 and -1."""

    _function = staticmethod(F.soft_margin_loss)


class MultiLabelSoftMarginLoss(_WeightedLoss, _OfTarget):
    """Logits (N, C) against a 0 or a 1 for each class. It gives one loss for each sample."""

    _function = staticmethod(F.multilabel_soft_margin_loss)


class MultiLabelMarginLoss(_OfTarget):
    """The hinge loss of scores (N, C), against lists (N, C) of class numbers that end at a -1."""

    _function = staticmethod(F.multilabel_margin_loss)


class MultiMarginLoss(_WeightedLoss, _OfTarget):
    """The hinge loss of scores (N, C) against class numbers (N,), squared if `p` is 2."""

    _function = staticmethod(F.multi_margin_loss)
    _shown = ("p", "margin", "reduction")

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.p, self.margin = p, margin


class HingeEmbeddingLoss(_OfTarget):
    """Pulls distances to 0 where the target is 1, and pushes them to `margin` where it is -1."""

    _function = staticmethod(F.hinge_embedding_loss)
    _shown = ("margin", "reduction")

    def __init__(
        self,
        margin: float = 1.0,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin


class _OfPair(_Loss):
    _shown = ("margin", "reduction")

    def __init__(
        self,
        margin: float = 0.0,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Any:
        return self._loss_of(input1, input2, target)


class CosineEmbeddingLoss(_OfPair):
    """Turns pairs (N, D) together where the target (N,) is 1, and apart where it is -1."""

    _function = staticmethod(F.cosine_embedding_loss)


class MarginRankingLoss(_OfPair):
    """Asks `input1` (N,) to lead by `margin` where the target is 1, and `input2` where -1."""

    _function = staticmethod(F.margin_ranking_loss)


class _OfTriplet(_Loss):
    _shown: ClassVar[tuple[str, ...]] = ("margin", "swap", "reduction")

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Any:
        return self._loss_of(anchor, positive, negative)


class TripletMarginLoss(_OfTriplet):
    """Asks each anchor (N, D) to be nearer to its positive than to its negative, by `margin`."""

    _function = staticmethod(F.triplet_margin_loss)
    _shown = (*_OfTriplet._shown, "p", "eps")

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin, self.p, self.eps, self.swap = margin, p, eps, swap


class TripletMarginWithDistanceLoss(_OfTriplet):
    """`TripletMarginLoss` with a distance of your own, from two inputs (N, ...) to (N,)."""

    _function = staticmethod(F.triplet_margin_with_distance_loss)
    _unshown = ("distance_function",)

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.distance_function = distance_function or PairwiseDistance()
        self.margin, self.swap = margin, swap
