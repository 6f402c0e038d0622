"""Optimisers that scale each element's step by the size of its past gradients."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.optim.elementwise import ElementwiseOptimizer, Scalars, State
from wingrad.optim.optimizer import Group, Params, require_non_negative, settings_among


class RMSprop(ElementwiseOptimizer):
    """Divides the gradient by the root of its running square, or if `centered` of its variance."""

    _shaped_state = ("square_avg", "momentum_buffer", "grad_avg")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "alpha", "eps", "weight_decay", "momentum")

    def _initial(self, group: Group) -> dict[str, float]:
        used = zip(self._shaped_state, (True, group["momentum"], group["centered"]), strict=True)
        return {name: 0.0 for name, is_used in used if is_used}

    def _numbers(self, group: Group) -> dict[str, float]:
        numbers = {name: group[name] for name in ("lr", "alpha", "eps", "momentum")}
        return numbers | {"share": 1 - group["alpha"]}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        square = c.alpha * state["square_avg"] + c.share * gradient * gradient
        state["square_avg"] = square
        if "grad_avg" in state:
            mean = state["grad_avg"] = c.alpha * state["grad_avg"] + c.share * gradient
            square = (square - mean * mean).clamp(min=0)  # a steady gradient may round it below 0
        change = gradient / (square.sqrt() + c.eps)
        if "momentum_buffer" in state:
            change = state["momentum_buffer"] = change + c.momentum * state["momentum_buffer"]
        return x - change * c.lr


class Adagrad(ElementwiseOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _shaped_state = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_group(self, group: Group) -> None:
        names = "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"
        require_non_negative(group, *names)

    def _initial(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _numbers(self, group: Group) -> dict[str, float]:
        return {name: group[name] for name in ("lr", "lr_decay", "eps")}

    def _by_step(self, step: Tensor, c: Scalars) -> dict[str, Tensor]:
        return {"rate": c.lr / (1 + (step - 1) * c.lr_decay)}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        state["sum"] = state["sum"] + gradient * gradient
        return x - gradient / (state["sum"].sqrt() + c.eps) * c.rate


class Adadelta(ElementwiseOptimizer):
    """Scales the gradient by the size of the recent steps over that of the recent gradients."""

    _shaped_state = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "rho", "eps", "weight_decay")
        if group["rho"] > 1:
            raise ArgumentError(f"rho must be at most 1, not {group['rho']}")

    def _numbers(self, group: Group) -> dict[str, float]:
        return {name: group[name] for name in ("lr", "rho", "eps")} | {"share": 1 - group["rho"]}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        square = state["square_avg"] = c.rho * state["square_avg"] + c.share * gradient * gradient
        delta: Tensor = (state["acc_delta"] + c.eps).sqrt() / (square + c.eps).sqrt() * gradient
        state["acc_delta"] = c.rho * state["acc_delta"] + c.share * delta * delta
        return x - delta * c.lr


class Rprop(ElementwiseOptimizer):
    """Follows only the gradient's sign, in steps that grow while it holds. For whole batches."""

    _shaped_state = ("prev", "step_size")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr")
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ArgumentError(f"etas must be a factor below 1 and one above, not {group['etas']}")

    def _initial(self, group: Group) -> dict[str, float]:
        return {"prev": 0.0, "step_size": group["lr"]}

    def _numbers(self, group: Group) -> dict[str, float]:
        names = "down", "up", "least", "most"
        return dict(zip(names, (*group["etas"], *group["step_sizes"]), strict=True))

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        agreement = gradient * state["prev"]
        factor = c.up.where(agreement > 0, c.down.where(agreement < 0, 1.0))
        state["step_size"] = (state["step_size"] * factor).clamp(c.least, c.most)
        state["prev"] = gradient.masked_fill(agreement < 0, 0)  # after a turn, it rests for a step
        return x - state["prev"].sign() * state["step_size"]
