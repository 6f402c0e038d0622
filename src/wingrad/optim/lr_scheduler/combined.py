"""Schedules that are made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wingrad.errors import ArgumentError
from wingrad.optim.lr_scheduler.base import LRScheduler
from wingrad.optim.lr_scheduler.plateau import ReduceLROnPlateau
from wingrad.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        if not schedulers or not all(isinstance(each, LRScheduler) for each in schedulers):
            raise ArgumentError(f"{name} takes a list of one or more schedules")
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, list(schedulers)
        if any(each.optimizer is not self.optimizer for each in schedulers):
            raise ArgumentError(f"the schedules of a {name} must all drive its optimiser")
        if any(isinstance(each, ReduceLROnPlateau) for each in schedulers):
            raise ArgumentError(f"{name} has no metric for ReduceLROnPlateau; step that yourself")
        self.last_epoch, self._step_count, self._last_lr = 0, 1, self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        states = state_dict.get("_schedulers", ()) if isinstance(state_dict, Mapping) else ()
        if len(states) != len(self._schedulers):
            raise ArgumentError(
                f"the state dict has {len(states)} schedules, and this {type(self).__name__} "
                f"{len(self._schedulers)}"
            )
        super().load_state_dict(state_dict)
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)


def parts_of(scheduler: LRScheduler) -> Iterator[LRScheduler]:
    """The simple schedules within it, or itself."""
    if isinstance(scheduler, _Combined):
        for each in scheduler._schedulers:
            yield from parts_of(each)
    else:
        yield scheduler


class SequentialLR(_Combined):
    """One schedule after another, as a warm-up and then a decay. Each starts at its milestone."""

    _uncalled = ("recursive_undo",)

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        if len(milestones) != len(schedulers) - 1 or self._milestones != sorted(milestones):
            raise ArgumentError(
                f"{len(schedulers)} schedules need {len(schedulers) - 1} milestones in rising "
                f"order, not {self._milestones}"
            )
        # Each has taken its first step as it was made, but only one begins now.
        self._set_rates([group["initial_lr"] for group in optimizer.param_groups])
        for each in parts_of(self):
            each.last_epoch -= 1
        self._schedulers[bisect_right(milestones, 0)]._initial_step()
        self._last_lr = self._rates()

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        stage = bisect_right(self._milestones, self.last_epoch)
        position = self.last_epoch - [0, *self._milestones][stage]
        if position == 0 or epoch is not None:
            self._schedulers[stage]._update_lr(position)
        else:
            self._schedulers[stage].step()
        self._last_lr = self._rates()


class ChainedScheduler(_Combined):
    """Steps several schedules at once, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def _update_lr(self, epoch: int | None = None) -> None:
        if epoch is not None:
            raise ArgumentError(
                "a ChainedScheduler cannot jump to a step, or start at a milestone; "
                "write its factors as one LambdaLR"
            )
        self.last_epoch += 1
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()
