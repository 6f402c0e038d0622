"""Adam and its kin, which keep a running mean of the gradient and one of its size."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from numbers import Real
from typing import ClassVar

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.ops.joining import stack
from wingrad.ops.optimizer import adam_update, live_numbers
from wingrad.ops.writes import update
from wingrad.optim.elementwise import ElementwiseOptimizer, Scalars, State, weight_decay
from wingrad.optim.optimizer import Group, Params, require_non_negative, settings_among
from wingrad.optim.state import StepCounter, Transfers


class _Moments(ElementwiseOptimizer):
    _shaped_state: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "eps", "weight_decay")
        betas = group["betas"] if isinstance(group["betas"], Collection) else ()
        if len(betas) != 2 or not all(isinstance(b, Real) and 0 <= float(b) < 1 for b in betas):
            raise ArgumentError(f"betas must be two numbers in [0, 1), not {group['betas']!r}")

    def _numbers(self, group: Group) -> dict[str, float]:
        beta1, beta2 = group["betas"]
        shares = {"share1": 1 - beta1, "share2": 1 - beta2}  # float32 would round a beta first
        return {"lr": group["lr"], "eps": group["eps"], "beta1": beta1, "beta2": beta2} | shares

    def _by_step(self, step: Tensor, c: Scalars) -> dict[str, Tensor]:
        """Both averages start at 0, and these make up for that."""
        return {"rate": c.lr / (1 - c.beta1**step), "correction": (1 - c.beta2**step).sqrt()}


def _mean(c: Scalars, gradient: Tensor, state: State) -> Tensor:
    state["exp_avg"] = c.beta1 * state["exp_avg"] + c.share1 * gradient
    return state["exp_avg"]


def _square(c: Scalars, gradient: Tensor, state: State) -> Tensor:
    state["exp_avg_sq"] = c.beta2 * state["exp_avg_sq"] + c.share2 * gradient * gradient
    return state["exp_avg_sq"]


class Adam(_Moments):
    """Steps by the gradient's running mean over the root of its running square.

    With `amsgrad`, it divides by the largest that this root has been.
    """

    _shaped_state = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _update(self, group: Group, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Without `amsgrad`, one kernel does it all in place."""
        if group["amsgrad"]:
            super()._update(group, pairs)
            return
        lr, beta1, beta2, eps, penalty, shrink = live_numbers(
            lambda: [group["lr"], *group["betas"], group["eps"], *weight_decay(group).values()]
        ).unbind()

        def coefficients_at(step: Tensor) -> Tensor:
            rate, correction = self._by_step(
                step, Scalars(lr=lr, beta1=beta1, beta2=beta2)
            ).values()
            return stack([rate, beta1, beta2, eps, correction, penalty, shrink])

        counter, beside = StepCounter(coefficients_at), Transfers()
        initial = {"exp_avg": 0.0, "exp_avg_sq": 0.0}
        for parameter, gradient in pairs:
            state = self._state_of(parameter, initial, counter.new_count)
            mean, square = state["exp_avg"], state["exp_avg_sq"]
            coefficients = beside(parameter, counter.advance(state["step"]))
            update((parameter, mean, square), partial(_fused_step, gradient, coefficients))

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        most = state["max_exp_avg_sq"] = state["max_exp_avg_sq"].maximum(
            _square(c, gradient, state)
        )
        return x - _mean(c, gradient, state) / (most.sqrt() / c.correction + c.eps) * c.rate


def _fused_step(
    gradient: Tensor, coefficients: Tensor, old: Tensor, mean: Tensor, square: Tensor
) -> Sequence[Tensor]:
    return adam_update(old, gradient, mean, square, coefficients)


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
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, **settings_among(locals()), decoupled_weight_decay=True)


class Adamax(_Moments):
    """Adam that divides by a slowly fading maximum of the gradient's magnitude."""

    _shaped_state = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        state["exp_inf"] = (state["exp_inf"] * c.beta2).maximum(gradient.abs() + c.eps)
        return x - _mean(c, gradient, state) / state["exp_inf"] * c.rate


class NAdam(_Moments):
    """Adam with Nesterov's look ahead, and a momentum that rises from half of `betas[0]`."""

    _scalar_state = ("mu_product",)

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        require_non_negative(group, "momentum_decay")

    def _initial(self, group: Group) -> dict[str, float]:
        return {"mu_product": 1.0} | super()._initial(group)

    def _numbers(self, group: Group) -> dict[str, float]:
        return super()._numbers(group) | {"fading": 0.96 ** group["momentum_decay"]}

    def _by_step(self, step: Tensor, c: Scalars) -> dict[str, Tensor]:
        mu, next_mu = (c.beta1 * (1 - c.fading**count / 2) for count in (step, step + 1))
        return super()._by_step(step, c) | {"mu": mu, "next_mu": next_mu}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        product = state["mu_product"] = state["mu_product"] * c.mu
        present = gradient * (c.lr * (1 - c.mu) / (1 - product))
        ahead = _mean(c, gradient, state) * (c.lr * c.next_mu / (1 - product * c.next_mu))
        return x - (present + ahead) / (_square(c, gradient, state).sqrt() / c.correction + c.eps)


class RAdam(_Moments):
    """Adam that warms itself up: it trusts the running square as far as its length allows."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _by_step(self, step: Tensor, c: Scalars) -> dict[str, Tensor]:
        # The length of the plain average that the running square resembles: in the end, and now.
        limit, faded = 2 / c.share2 - 1, c.beta2**step
        length = limit - 2 * step * faded / (1 - faded)
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return super()._by_step(step, c) | {"trust": trust.where(length > 5, 0.0).sqrt()}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        scale = c.trust * c.correction / (_square(c, gradient, state).sqrt() + c.eps)
        return x - _mean(c, gradient, state) * scale.where(c.trust > 0, 1.0) * c.rate
