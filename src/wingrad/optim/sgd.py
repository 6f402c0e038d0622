"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.ops.joining import stack
from wingrad.ops.optimizer import live_numbers, sgd_update
from wingrad.ops.writes import update
from wingrad.optim.elementwise import ElementwiseOptimizer, Scalars, State
from wingrad.optim.optimizer import Group, Optimizer, Params, require_non_negative, settings_among
from wingrad.optim.state import StepCounter, Transfers, initial_state


class SGD(Optimizer):
    """v = momentum * v + (1 - dampening) * gradient; parameter -= lr * v."""

    _uncalled = ("_init_group",)
    _shaped_state = ("momentum_buffer",)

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
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings_among(locals()))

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


class ASGD(ElementwiseOptimizer):
    """SGD at a falling rate. The state's `ax` is the average of the parameter since step `t0`."""

    _shaped_state = ("ax",)
    _scalar_state = ("eta", "mu")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "weight_decay")

    def _initial(self, group: Group) -> dict[str, float]:
        return {"eta": group["lr"], "mu": 1.0, "ax": 0.0}

    def _numbers(self, group: Group) -> dict[str, float]:
        return {name: group[name] for name in ("lr", "lambd", "alpha", "t0")}

    def _by_step(self, step: Tensor, c: Scalars) -> dict[str, Tensor]:
        next_eta = c.lr / (1 + c.lambd * c.lr * step) ** c.alpha
        return {"next_eta": next_eta, "next_mu": 1 / (step - c.t0).clamp(min=1)}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        eta, mu = state["eta"], state["mu"]
        x = x * (1 - c.lambd * eta) - gradient * eta
        average = x.where(mu == 1, state["ax"] + (x - state["ax"]) * mu)
        state.update(ax=average, eta=c.next_eta, mu=c.next_mu)
        return x
