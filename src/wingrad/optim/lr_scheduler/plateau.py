"""The schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from wingrad.errors import ArgumentError
from wingrad.optim.lr_scheduler.base import LRScheduler, per_group
from wingrad.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` steps.

    An improvement passes the best value by `threshold`: a share of it ("rel"), or an amount
    ("abs"). After a cut, `cooldown` steps do not count. A cut of less than `eps` is not made.
    """

    _uncalled = ("_init_is_better", "_reset")

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ArgumentError(
                "mode is 'min' or 'max', and threshold_mode 'rel' or 'abs', "
                f"not {mode!r} and {threshold_mode!r}"
            )
        if not 0 <= factor < 1:
            raise ArgumentError(f"factor must be at least 0 and below 1, not {factor}")
        self.min_lrs: list[float] = per_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.optimizer, self.mode, self.factor, self.eps = optimizer, mode, factor, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.patience, self.cooldown = patience, cooldown
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._step_count, self._last_lr = 1, self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether the last cut is so recent that the next step will not count as a bad one."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the latest value of the metric, such as the validation loss."""
        self._count_step()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(value := float(metrics), self.best):
            self.best, self.num_bad_epochs = value, 0
        elif not self.in_cooldown:
            self.num_bad_epochs += 1
        self.cooldown_counter = max(0, self.cooldown_counter - 1)
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def _is_better(self, value: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return value < bar if self.mode == "min" else value > bar

    def _reduce_lr(self, epoch: int) -> None:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.min_lrs):
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = per_group("min_lr", given, self.optimizer)
        for group, least in zip(groups, self.min_lrs, strict=True):
            if group["lr"] - (rate := max(group["lr"] * self.factor, least)) > self.eps:
                group["lr"] = rate
