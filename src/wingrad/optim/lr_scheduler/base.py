"""What all schedules share: stepping, saving, and the curves that they follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar

from wingrad.core.mode import mode
from wingrad.core.overriding import RefusesUncalledOverrides
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, GraphError
from wingrad.optim.optimizer import Optimizer


class LRScheduler(RefusesUncalledOverrides):
    """Base of the schedules. A subclass defines `get_lr`: each group's rate at `last_epoch`."""

    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)
    # Schedules that were written for PyTorch read these two.
    _is_initial = False  # in the constructor's step, at which the optimiser's rates already hold
    _get_lr_called_within_step = True

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = optimizer
        for group in groups_of(optimizer):
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise ArgumentError(
                    f"last_epoch={last_epoch} resumes a schedule, but the optimiser has been under "
                    "none; load its state dict first, or use the scheduler's load_state_dict()"
                )
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        del self._is_initial

    def get_lr(self) -> list[float]:
        """Each group's rate for step `last_epoch`. `step` calls it; to read, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        """Each group's rate, as the last step has set it."""
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next rate, or jump to that of step number `epoch`."""
        self._count_step()
        self._update_lr(epoch)

    def _count_step(self) -> None:
        if mode.recorder and not mode.recorder.repeats_python and self._step_count:
            raise GraphError(
                "a schedule steps in Python, which a Graph or a pure function does not repeat; "
                "call scheduler.step() outside it, and the next run will use the new rate"
            )
        self._step_count += 1

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._last_lr = list(self.get_lr() if epoch is None else self._get_closed_form_lr())
        self._set_rates(self._last_lr)

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, whatever they were before."""
        return self.get_lr()

    def state_dict(self) -> dict[str, Any]:
        """The schedule's settings and position, with the optimiser's present rates."""
        return self._copied(vars(self)) | {"rates": self._rates()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume the schedule. This sets the optimiser's rates too, so either may load first."""
        if not isinstance(state_dict, Mapping):
            raise DTypeError(
                f"load_state_dict takes a dict, not {type(state_dict).__name__}; "
                "read a file with wg.load(path) first"
            )
        if missing := sorted(self.state_dict().keys() - state_dict.keys() - {*self._unsaved}):
            raise ArgumentError(
                f"the state dict lacks {missing}; was it saved by a {type(self).__name__}?"
            )
        state = self._copied(state_dict)
        rates = per_group("the saved schedule", state.pop("rates"), self.optimizer)
        vars(self).update(state)
        self._set_rates(rates)

    def _copied(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Without what is `_unsaved`. A schedule within this one keeps driving our optimiser."""
        saved = {name: value for name, value in state.items() if name not in self._unsaved}
        return deepcopy(saved, {id(self.optimizer): self.optimizer})

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _scaled(self, factor: float) -> list[float]:
        return [rate * factor for rate in self._rates()]

    def _set_rates(self, rates: Sequence[float]) -> None:
        # A group that was added after the scheduler has no base rate, and may get no rate here.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate

    def _from_base(self, factor: float) -> list[float]:
        return [rate * factor for rate in self.base_lrs]


def data_of(factor: object) -> dict[str, Any] | None:
    """What a state dict keeps of a callable object."""
    attributes = getattr(factor, "__dict__", {})
    return deepcopy({name: value for name, value in attributes.items() if _is_data(value)}) or None


def restore_data(factor: object, data: dict[str, Any] | None) -> None:
    if data and hasattr(factor, "__dict__"):
        vars(factor).update(deepcopy(data))


def _is_data(value: object) -> bool:
    """Whether a file can hold it, unlike a function or another object that a factor refers to."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    return value is None or isinstance(value, Real | str | Tensor)


def line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def curve_named(name: str) -> Callable[[float, float, float], float]:
    if name not in ("cos", "linear"):
        raise ArgumentError(f"anneal_strategy must be 'cos' or 'linear', not {name!r}")
    return cosine if name == "cos" else line


def positive(name: str, count: int) -> int:
    if count <= 0:
        raise ArgumentError(f"{name} must be positive, not {count}")
    return count


def groups_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"a scheduler takes a Wingrad optimiser, not {type(optimizer).__name__}")
    return optimizer.param_groups


def per_group(name: str, setting: Any, optimizer: Optimizer) -> list[Any]:
    count = len(groups_of(optimizer))
    settings = list(setting) if isinstance(setting, list | tuple) else [setting] * count
    if len(settings) != count:
        raise ArgumentError(f"{name} has {len(settings)} values for {count} parameter groups")
    return settings
