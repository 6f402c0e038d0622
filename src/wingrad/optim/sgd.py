"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.ops.joining import stack
from wingrad.ops.optimizer import live_numbers, sgd_update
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


class SGD(Optimizer):
    """v = momentum * v + (1 - dampening) * gradient; parameter -= lr * v."""

    _uncalled = ("_init_group",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening}
        defaults |= {"weight_decay": weight_decay, "nesterov": nesterov, "maximize": maximize}
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ArgumentError("nesterov=True needs a momentum above 0 and no dampening")

    def _update(self, group: Group, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        numbers = live_numbers(
            lambda: [group["lr"], group["momentum"], 1 - group["dampening"], group["weight_decay"]]
        )

        def coefficients_at(step: Tensor) -> Tensor:
            # The first gradient enters the velocity undampened.
            lr, momentum, share, weight_decay = numbers.unbind()
            return stack([lr, momentum, share.where(step > 1, 1.0), weight_decay])

        counter, beside = StepCounter(coefficients_at), Transfers()
        for parameter, gradient in pairs:
            velocity, coefficients = None, numbers
            if group["momentum"] != 0:
                state = self.state[parameter]
                if state.get("momentum_buffer") is None:
                    state["momentum_buffer"] = initial_state(parameter)
                    if group["dampening"] != 0:
                        state["step"] = counter.new_count()
                velocity = state["momentum_buffer"]
                if "step" in state:
                    coefficients = counter.advance(state["step"])
            coefficients = beside(parameter, coefficients)
            tensors = [parameter] if velocity is None else [parameter, velocity]
            update(tensors, partial(_stepped, gradient, coefficients, group["nesterov"]))


def _stepped(
    gradient: Tensor, coefficients: Tensor, nesterov: bool, old: Tensor, *velocity: Tensor
) -> list[Tensor]:
    results = sgd_update(old, gradient, next(iter(velocity), None), coefficients, nesterov)
    return [each for each in results if each is not None]
