"""When a Trainer steps its schedule, and on what."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf

from wingrad.errors import ArgumentError
from wingrad.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from wingrad.optim.lr_scheduler.combined import parts_of
from wingrad.optim.lr_scheduler.cycles import Cycle
from wingrad.train.metrics import Logs, NamedMetric


def check(scheduler: LRScheduler | None, unit: str | None, watched: str | None) -> None:
    if unit not in (None, "step", "epoch"):
        raise ArgumentError(f'schedule_by must be "step" or "epoch", not {unit!r}')
    if isinstance(scheduler, ReduceLROnPlateau) and scheduler.mode == "max" and watched is None:
        raise ArgumentError(
            'with mode="max", ReduceLROnPlateau would wait for the loss to rise; name what it is '
            'to watch, as in schedule_on="val_accuracy"'
        )


def unit_of(scheduler: LRScheduler) -> str:
    return "step" if any(isinstance(each, Cycle) for each in parts_of(scheduler)) else "epoch"


def advance(
    scheduler: LRScheduler, logs: Logs, watched: str | None, metrics: Mapping[str, object]
) -> None:
    if not isinstance(scheduler, ReduceLROnPlateau):
        scheduler.step()
        return
    check(scheduler, None, watched)  # a callback may have brought it
    name = watched or ("val_loss" if "val_loss" in logs else "loss")
    if name not in logs:
        raise ArgumentError(f"schedule_on={name!r} is none of {', '.join(logs)}")
    if scheduler.mode == "min" and isinstance(metrics.get(name.removeprefix("val_")), NamedMetric):
        scheduler.mode, scheduler.best = "max", -inf  # "min" is the default, and suits only a loss
    scheduler.step(logs[name])
