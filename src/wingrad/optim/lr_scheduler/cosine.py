"""Schedules that follow a cosine wave."""

from __future__ import annotations

import math

from wingrad.errors import ArgumentError
from wingrad.optim.lr_scheduler.base import LRScheduler, cosine, positive
from wingrad.optim.optimizer import Optimizer


class CosineAnnealingLR(LRScheduler):
    """Half a cosine wave, from the initial rate down to `eta_min` in `T_max` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,  # noqa: N803
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_max, self.eta_min = positive("T_max", T_max), eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        before, now = (
            cosine(1, 0, step / self.T_max) for step in (self.last_epoch - 1, self.last_epoch)
        )
        floor = self.eta_min
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            # No ratio leads up from the bottom of the wave.
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - floor) * now for rate, base in pairs]
        return [floor + (rate - floor) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` in `T_0` steps and starts again, each time for `T_mult` times as long.

    `step(epoch)` takes fractions too, as in `step(epoch + batch / batches)`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,  # noqa: N803
        T_mult: int = 1,  # noqa: N803
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if T_mult < 1:
            raise ArgumentError(f"T_mult must be at least 1, not {T_mult}")
        self.T_0, self.T_mult, self.eta_min = positive("T_0", T_0), T_mult, eta_min
        self.T_i = T_0  # the length of the present period
        self.T_cur: float = last_epoch  # and the position within it
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def _update_lr(self, epoch: float | None = None) -> None:
        if epoch is None:
            self.T_cur += 1
        elif epoch < 0:
            raise ArgumentError(f"the epoch must be at least 0, not {epoch}")
        else:
            self.T_cur, self.T_i = epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super()._update_lr(None if epoch is None else math.floor(epoch))
