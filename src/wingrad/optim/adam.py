"""Adam, and AdamW."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from numbers import Real

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.ops.joining import stack
from wingrad.ops.optimizer import adam_update, live_numbers
from wingrad.ops.writes import update
from wingrad.optim.optimizer import (
    Group,
    Optimizer,
    Params,
    StepCounter,
    Transfers,
    initial_state,
    require_non_negative,
)


class Adam(Optimizer):
    """Steps by the gradient's running mean over the root of its running square."""

    _uncalled = ("_init_group",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "eps", "weight_decay")
        betas = group["betas"] if isinstance(group["betas"], Collection) else ()
        if len(betas) != 2 or not all(isinstance(b, Real) and 0 <= float(b) < 1 for b in betas):
            raise ArgumentError(f"betas must be two numbers in [0, 1), not {group['betas']!r}")
        if group["amsgrad"]:
            raise ArgumentError("amsgrad=True is not supported")

    def _update(self, group: Group, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        lr, beta1, beta2, eps, penalty, shrink = live_numbers(lambda: _settings(group)).unbind()

        def coefficients_at(step: Tensor) -> Tensor:
            step_size, correction = lr / (1 - beta1**step), (1 - beta2**step).sqrt()
            return stack([step_size, beta1, beta2, eps, correction, penalty, shrink])

        counter, beside = StepCounter(coefficients_at), Transfers()
        for parameter, gradient in pairs:
            state = self.state[parameter]
            if not state:
                state["step"] = counter.new_count()
                state["exp_avg"] = initial_state(parameter)
                state["exp_avg_sq"] = initial_state(parameter)
            mean, square = state["exp_avg"], state["exp_avg_sq"]
            coefficients = beside(parameter, counter.advance(state["step"]))
            update((parameter, mean, square), partial(_stepped, gradient, coefficients))


def _stepped(
    gradient: Tensor, coefficients: Tensor, old: Tensor, mean: Tensor, square: Tensor
) -> Sequence[Tensor]:
    return adam_update(old, gradient, mean, square, coefficients)


def _settings(group: Group) -> list[float]:
    """Weight decay either adds a penalty to the gradient, or shrinks the parameter."""
    lr, decay = group["lr"], group["weight_decay"]
    penalty, shrink = (0, 1 - lr * decay) if group["decoupled_weight_decay"] else (decay, 1)
    return [lr, *group["betas"], group["eps"], penalty, shrink]


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and stays out of the averages."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *settings, maximize=maximize, decoupled_weight_decay=True)
