"""Losses as modules. Their functions in `wingrad.nn.functional` describe the arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.nn.functional.averaging import chosen_reduction
from wingrad.nn.functional.ctc import Lengths
from wingrad.nn.module import Module

Switch = bool | None  # `size_average` and `reduce`, which came before `reduction`


class _Loss(Module):
    """The base of all losses, and of many that users write. It keeps `reduction`.

    A built-in one calls `_function` with the attributes that `_shown` and `_unshown` name.
    """

    _function: ClassVar[Callable[..., Any]]
    _unshown: ClassVar[tuple[str, ...]] = ()
    _shown: ClassVar[tuple[str, ...]] = ("reduction",)

    def __init__(
        self, size_average: Switch = None, reduce: Switch = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.reduction = chosen_reduction(size_average, reduce, reduction)

    def _loss_of(self, *inputs: object) -> Any:
        settings = {name: getattr(self, name) for name in (*self._shown, *self._unshown)}
        return type(self)._function(*inputs, **settings)


class _WeightedLoss(_Loss):
    """`weight` is a buffer, so that it moves and is saved with the model."""

    _unshown: ClassVar[tuple[str, ...]] = ("weight",)

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


class _OfTarget(_Loss):
    def forward(self, input: Tensor, target: Tensor) -> Any:
        return self._loss_of(input, target)


class CrossEntropyLoss(_WeightedLoss, _OfTarget):
    """Logits (N, C, ...) against class numbers (N, ...), or against probabilities (N, C, ...)."""

    _function = staticmethod(F.cross_entropy)
    _shown = ("ignore_index", "reduction", "label_smoothing")

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Switch = None,
        ignore_index: int = -100,
        reduce: Switch = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing


class NLLLoss(_WeightedLoss, _OfTarget):
    """Log-probabilities (N, C, ...) against class numbers (N, ...)."""

    _function = staticmethod(F.nll_loss)
    _shown = ("ignore_index", "reduction")

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Switch = None,
        ignore_index: int = -100,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index = ignore_index


class MSELoss(_OfTarget):
    """The squared error of an input against a target of its shape."""

    _function = staticmethod(F.mse_loss)


class L1Loss(_OfTarget):
    """The absolute error of an input against a target of its shape."""

    _function = staticmethod(F.l1_loss)


class SmoothL1Loss(_OfTarget):
    """`L1Loss`, but quadratic in errors below `beta`."""

    _function = staticmethod(F.smooth_l1_loss)
    _shown = ("reduction", "beta")

    def __init__(
        self,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
        beta: float = 1.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.beta = beta


class HuberLoss(_OfTarget):
    """Half of `MSELoss`, but linear in errors above `delta`."""

    _function = staticmethod(F.huber_loss)
    _shown = ("reduction", "delta")

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta


class KLDivLoss(_OfTarget):
    """Log-probabilities against probabilities. Only reduction="batchmean" is the divergence."""

    _function = staticmethod(F.kl_div)
    _shown = ("reduction", "log_target")

    def __init__(
        self,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_target = log_target


class BCELoss(_WeightedLoss, _OfTarget):
    """The binary cross-entropy of probabilities, against a target of their shape."""

    _function = staticmethod(F.binary_cross_entropy)


class BCEWithLogitsLoss(_WeightedLoss, _OfTarget):
    """`Sigmoid` and `BCELoss` in one, without overflow. `pos_weight` scales the yeses."""

    _function = staticmethod(F.binary_cross_entropy_with_logits)
    _unshown = ("weight", "pos_weight")

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Switch = None,
        reduce: Switch = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.register_buffer("pos_weight", pos_weight)


class PoissonNLLLoss(_Loss):
    """The logarithms of rates, or with `log_input=False` the rates, against counts."""

    _function = staticmethod(F.poisson_nll_loss)
    _shown = ("log_input", "full", "eps", "reduction")

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: Switch = None,
        eps: float = 1e-8,
        reduce: Switch = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: Tensor, target: Tensor) -> Any:
        return self._loss_of(log_input, target)


class GaussianNLLLoss(_Loss):
    """The negative log-likelihood of a target, under a predicted mean and variance."""

    _function = staticmethod(F.gaussian_nll_loss)
    _shown = ("full", "eps", "reduction")

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full, self.eps = full, eps

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Any:
        return self._loss_of(input, target, var)


class CTCLoss(_Loss):
    """Log-probabilities (T, N, C) against label sequences (N, S) whose timing is unknown."""

    _function = staticmethod(F.ctc_loss)
    _shown = ("blank", "reduction", "zero_infinity")

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Any:
        return self._loss_of(log_probs, targets, input_lengths, target_lengths)
