"""Schedules whose rate rises and falls from batch to batch, against the momentum."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from wingrad.errors import ArgumentError
from wingrad.optim.lr_scheduler.base import (
    LRScheduler,
    curve_named,
    data_of,
    groups_of,
    line,
    per_group,
    positive,
    restore_data,
)
from wingrad.optim.optimizer import Optimizer

_MODES = ("triangular", "triangular2", "exp_range")


class Cycle(LRScheduler):
    """Base of these schedules."""

    def _set_up(self, optimizer: Optimizer, cycle_momentum: bool) -> None:
        groups_of(optimizer)
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ArgumentError("this optimiser has no momentum; pass cycle_momentum=False")
        self.cycle_momentum = cycle_momentum

    def _position(self) -> list[list[float]]:
        """The present rates and momenta."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        return self._position()[0]

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        has_begun = self.last_epoch >= 0  # it may be waiting in a SequentialLR
        momenta = self._position()[1] if self.cycle_momentum and has_begun else []
        for group, momentum in zip(self.optimizer.param_groups, momenta, strict=False):
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


class OneCycleLR(Cycle):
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
            total_steps = positive("epochs", epochs) * steps_per_epoch
        if not 0 <= pct_start <= 1:
            raise ArgumentError(f"pct_start must be between 0 and 1, not {pct_start}")
        curve_named(anneal_strategy)
        self._set_up(optimizer, cycle_momentum)
        self.total_steps = positive("total_steps", total_steps)
        self.anneal_strategy = anneal_strategy

        # The curves run through corners: (step, each group's rate, each group's momentum).
        peak: list[float] = per_group("max_lr", max_lr, optimizer)
        start = [rate / div_factor for rate in peak]
        end = [rate / final_div_factor for rate in start]
        low: list[float] = per_group("base_momentum", base_momentum, optimizer)
        high: list[float] = per_group("max_momentum", max_momentum, optimizer)
        rise = pct_start * total_steps - 1
        self._corners = [(0.0, start, high), (rise, peak, low), (total_steps - 1, end, high)]
        if three_phase:
            self._corners.insert(2, (2 * rise, start, high))
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, start, strict=True):
                group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR was stepped {self.last_epoch} times, but its total_steps is "
                f"{self.total_steps}; count every batch of every epoch"
            )
        return super().get_lr()

    def _position(self) -> list[list[float]]:
        phases = list(pairwise(self._corners))
        (first, *starts), (last, *ends) = next(
            (phase for phase in phases if self.last_epoch <= phase[1][0]), phases[-1]
        )
        progress = (self.last_epoch - first) / (last - first) if last != first else 1.0
        curve = curve_named(self.anneal_strategy)
        return [
            [curve(a, b, progress) for a, b in zip(start, end, strict=True)]
            for start, end in zip(starts, ends, strict=True)
        ]


class CyclicLR(Cycle):
    """Triangles between `base_lr` and `max_lr`; momentum goes the opposite way. Step every batch.

    Their height halves with each cycle in the mode "triangular2", and is `gamma ** step` in
    "exp_range". `scale_fn` gives any other height, of the "cycle" or the "iterations".
    """

    _uncalled = ("_init_scale_fn",)
    _unsaved = ("optimizer", "_scale_fn_custom")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None:
            if mode not in _MODES:
                raise ArgumentError(f"the mode {mode!r} is none of {', '.join(_MODES)}")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        if scale_mode not in ("cycle", "iterations"):
            raise ArgumentError(f"scale_mode is 'cycle' or 'iterations', not {scale_mode!r}")
        self._set_up(optimizer, cycle_momentum)
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fn_custom = scale_fn
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio = positive("step_size_up", step_size_up) / self.total_size
        self.max_lrs = per_group("max_lr", max_lr, optimizer)
        self.base_momentums = per_group("base_momentum", base_momentum, optimizer)
        self.max_momentums = per_group("max_momentum", max_momentum, optimizer)
        rates = per_group("base_lr", base_lr, optimizer)
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
        super().__init__(optimizer, last_epoch)
        self.base_lrs = rates  # even if another schedule has left its own `initial_lr`

    def scale_fn(self, x: float) -> float:
        """The triangle's height, as a share of the first one's, at cycle or step number `x`."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "triangular2":
            return float(0.5 ** (x - 1))
        return float(self.gamma**x) if self.mode == "exp_range" else 1.0

    def _position(self) -> list[list[float]]:
        cycle, phase = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        height *= self.scale_fn(int(cycle) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        ranges = (self.base_lrs, self.max_lrs), (self.max_momentums, self.base_momentums)
        return [[line(a, b, height) for a, b in zip(*ends, strict=True)] for ends in ranges]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": data_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        restore_data(self._scale_fn_custom, state_dict.get("_scale_fn_custom"))
