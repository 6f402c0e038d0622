"""Losses as modules. Their functions in `wingrad.nn.functional` describe the arguments."""

from __future__ import annotations

from typing import Any

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.nn.layers.wrapper import Wrapper


class _Loss(Wrapper):
    """Weights are buffers, so that they move and are saved with the model."""

    def __init__(self, *settings: object, **weights: Tensor | None) -> None:
        super().__init__(*settings)
        for name, weight in weights.items():
            self.register_buffer(name, weight)
        self._weights = tuple(weights)

    def forward(self, input: Tensor, target: Tensor) -> Any:  # type: ignore[override]
        weights = {name: getattr(self, name) for name in self._weights}
        return type(self)._function(input, target, **weights, **self._settings())


class CrossEntropyLoss(_Loss):
    _function = staticmethod(F.cross_entropy)
    _shown = ("ignore_index", "reduction", "label_smoothing")

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(ignore_index, reduction, label_smoothing, weight=weight)


class NLLLoss(_Loss):
    _function = staticmethod(F.nll_loss)
    _shown = ("ignore_index", "reduction")

    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(ignore_index, reduction, weight=weight)


class _Distance(_Loss):
    _shown = ("reduction",)

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction)


class MSELoss(_Distance):
    _function = staticmethod(F.mse_loss)


class L1Loss(_Distance):
    _function = staticmethod(F.l1_loss)


class SmoothL1Loss(_Loss):
    _function = staticmethod(F.smooth_l1_loss)
    _shown = ("reduction", "beta")

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction, beta)


class HuberLoss(_Loss):
    _function = staticmethod(F.huber_loss)
    _shown = ("reduction", "delta")

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction, delta)


class KLDivLoss(_Loss):
    _function = staticmethod(F.kl_div)
    _shown = ("reduction", "log_target")

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction, log_target)


class BCELoss(_Loss):
    _function = staticmethod(F.binary_cross_entropy)
    _shown = ("reduction",)

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction, weight=weight)


class BCEWithLogitsLoss(_Loss):
    _function = staticmethod(F.binary_cross_entropy_with_logits)
    _shown = ("reduction",)

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(reduction, weight=weight, pos_weight=pos_weight)
