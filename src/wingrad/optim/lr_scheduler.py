"""Learning-rate schedules. Call a scheduler's `step` after the optimiser's.

As in PyTorch, all but LambdaLR and OneCycleLR derive each rate from the one before, so several
can drive one optimiser, and a rate that is set by hand carries on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from numbers import Real
from typing import Any, ClassVar

from wingrad.core.mode import mode
from wingrad.core.overriding import RefusesUncalledOverrides
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, GraphError
from wingrad.optim.optimizer import Optimizer

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "StepLR",
]


class LRScheduler(RefusesUncalledOverrides):
    """Base of the schedules. A subclass defines `get_lr`: each group's rate at `last_epoch`."""

    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = optimizer
        for group in _groups(optimizer):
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
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        if epoch is not None:
            raise ArgumentError("step(epoch) is not supported; call step() once for each epoch")
        if mode.recorder and not mode.recorder.repeats_python and self._step_count:
            raise GraphError(
                "a schedule steps in Python, which a Graph or a pure function does not repeat; "
                "call scheduler.step() outside it, and the next run will use the new rate"
            )
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: None = None) -> None:
        self.last_epoch += 1
        self._last_lr = list(self.get_lr())
        self._set_rates(self._last_lr)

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
        rates = _per_group("the saved schedule", state.pop("rates"), self.optimizer)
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

    def _is_starting(self) -> bool:
        """Whether this is the constructor's step, at which the optimiser's rates already hold."""
        return self._step_count == 1


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = _positive("step_size", step_size), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if is_due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(1 if self._is_starting() else self.gamma)


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`.

    The functions are not part of the state dict, but the data in a callable object's attributes is.
    """

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = _per_group(
            "lr_lambda", lr_lambda, optimizer
        )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(_data_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for factor, data in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ()), strict=False):
            if data and hasattr(factor, "__dict__"):
                vars(factor).update(deepcopy(data))


class LinearLR(LRScheduler):
    """A factor on the rate that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ArgumentError(
                f"start_factor must be in (0, 1] and end_factor in [0, 1], "
                f"not {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled(self.start_factor)
        if self._is_starting() or self.last_epoch > self.total_iters:
            return self._rates()
        before, now = (
            _line(self.start_factor, self.end_factor, step / self.total_iters)
            for step in (self.last_epoch - 1, self.last_epoch)
        )
        return self._scaled(now / before)


class CosineAnnealingLR(LRScheduler):
    """Half a cosine wave, from the initial rate down to `eta_min` in `T_max` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,  # noqa: N803
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_max, self.eta_min = _positive("T_max", T_max), eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_starting():
            return self._rates()
        before, now = (
            _cosine(1, 0, step / self.T_max) for step in (self.last_epoch - 1, self.last_epoch)
        )
        floor = self.eta_min
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            # No ratio leads up from the bottom of the wave.
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - floor) * now for rate, base in pairs]
        return [floor + (rate - floor) * now / before for rate in self._rates()]


class OneCycleLR(LRScheduler):
    """Up from `max_lr / div_factor` to `max_lr`, then far down; momentum goes the opposite way.

    Step it after every batch. Give `total_steps`, or `epochs` and `steps_per_epoch`.
    """

    _uncalled = ("_anneal_func", "_annealing_cos", "_annealing_linear")

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ArgumentError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            total_steps = _positive("epochs", epochs) * steps_per_epoch
        if not 0 <= pct_start <= 1:
            raise ArgumentError(f"pct_start must be between 0 and 1, not {pct_start}")
        if anneal_strategy not in _CURVES:
            raise ArgumentError(
                f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}"
            )
        groups = _groups(optimizer)
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ArgumentError("this optimiser has no momentum; pass cycle_momentum=False")
        self.total_steps = _positive("total_steps", total_steps)
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum

        # The curves run through corners: (step, each group's rate, each group's momentum).
        peak: list[float] = _per_group("max_lr", max_lr, optimizer)
        start = [rate / div_factor for rate in peak]
        end = [rate / final_div_factor for rate in start]
        low: list[float] = _per_group("base_momentum", base_momentum, optimizer)
        high: list[float] = _per_group("max_momentum", max_momentum, optimizer)
        rise = pct_start * total_steps - 1
        self._corners = [(0.0, start, high), (rise, peak, low), (total_steps - 1, end, high)]
        if three_phase:
            self._corners.insert(2, (2 * rise, start, high))
        if last_epoch == -1:
            for group, rate in zip(groups, start, strict=True):
                group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR was stepped {self.last_epoch} times, but its total_steps is "
                f"{self.total_steps}; count every batch of every epoch"
            )
        return self._position()[0]

    def _position(self) -> list[list[float]]:
        """The present rates and momenta."""
        phases = list(pairwise(self._corners))
        (first, *starts), (last, *ends) = next(
            (phase for phase in phases if self.last_epoch <= phase[1][0]), phases[-1]
        )
        progress = (self.last_epoch - first) / (last - first) if last != first else 1.0
        curve = _CURVES[self.anneal_strategy]
        return [
            [curve(a, b, progress) for a, b in zip(start, end, strict=True)]
            for start, end in zip(starts, ends, strict=True)
        ]

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        momenta = self._position()[1] if self.cycle_momentum else []
        for group, momentum in zip(self.optimizer.param_groups, momenta, strict=False):
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


def _data_of(factor: object) -> dict[str, Any] | None:
    attributes = getattr(factor, "__dict__", {})
    return deepcopy({name: value for name, value in attributes.items() if _is_data(value)}) or None


def _is_data(value: object) -> bool:
    """Whether a file can hold it, unlike a function or another object that a factor refers to."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    return value is None or isinstance(value, Real | str | Tensor)


def _line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


_CURVES = {"cos": _cosine, "linear": _line}


def _positive(name: str, count: int) -> int:
    if count <= 0:
        raise ArgumentError(f"{name} must be positive, not {count}")
    return count


def _groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"a scheduler takes a Wingrad optimiser, not {type(optimizer).__name__}")
    return optimizer.param_groups


def _per_group(name: str, setting: Any, optimizer: Optimizer) -> list[Any]:
    count = len(_groups(optimizer))
    settings = list(setting) if isinstance(setting, list | tuple) else [setting] * count
    if len(settings) != count:
        raise ArgumentError(f"{name} has {len(settings)} values for {count} parameter groups")
    return settings
