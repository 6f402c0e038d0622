"""The limited-memory BFGS method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad.core.mode import grad_mode, mode, no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, GraphError
from wingrad.ops.creation import zeros_like
from wingrad.ops.joining import cat
from wingrad.optim.line_search import Point, strong_wolfe
from wingrad.optim.optimizer import Group, Optimizer, Params, require_non_negative, settings_among

Closure = Callable[[], Any]
_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss without noise, such as that of a whole small dataset.

    `step(closure)` takes up to `max_iter` steps. The closure clears the gradients, and computes and
    returns the loss after its backward pass. It may be traced, though `step` cannot be.
    `line_search_fn="strong_wolfe"` chooses each step's length, which is otherwise `lr`.
    """

    _uncalled = (
        *("_add_grad", "_clone_param", "_directional_evaluate"),
        *("_gather_flat_grad", "_numel", "_set_param"),
    )

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, settings_among(locals()))

    def add_param_group(self, param_group: Group) -> None:
        """There can be only one group, as all parameters are treated as one vector."""
        if self.param_groups:
            raise ArgumentError("LBFGS treats all parameters as one vector; give it one group")
        super().add_param_group(param_group)

    def _check_group(self, group: Group) -> None:
        require_non_negative(group, "lr", "max_iter", "max_eval", "history_size")
        if (name := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ArgumentError(f"line_search_fn is None or 'strong_wolfe', not {name!r}")

    @no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """Iterate until a limit or a tolerance is reached. Returns the loss as it was before."""
        if closure is None:
            raise ArgumentError("LBFGS needs step(closure), with a function that computes the loss")
        if mode.recorder is not None:
            raise GraphError("LBFGS branches on the loss, so trace the closure, and not step()")
        group = self.param_groups[0]
        state, tolerance = self.state[group["params"][0]], group["tolerance_change"]
        state.setdefault("n_iter", 0)
        budget = state.setdefault("func_evals", 0) + group["max_eval"]
        first, loss, gradient = self._evaluate(closure)
        for iteration in range(1, group["max_iter"] + 1):
            if gradient.abs().max() <= group["tolerance_grad"]:
                break
            direction, length = self._proposal(state, gradient), group["lr"]
            if state["n_iter"] == 1:
                length *= min(1.0, 1 / gradient.abs().sum().item())
            state.update(d=direction, t=length, prev_flat_grad=gradient, prev_loss=loss)
            if (slope := _dot(gradient, direction)) > -tolerance:
                break
            if group["line_search_fn"]:
                start, retries = Point(0.0, loss, slope, gradient), budget - state["func_evals"]
                state["t"], loss, _, gradient = self._search(closure, start, state, retries)
            else:
                self._place(self._position() + length * direction)
                if iteration < group["max_iter"]:
                    _, loss, gradient = self._evaluate(closure)
            has_stalled = abs(loss - state["prev_loss"]) < tolerance
            has_stalled |= direction.abs().max().item() * state["t"] <= tolerance
            if has_stalled or state["func_evals"] >= budget:
                break
        return first

    def _proposal(self, state: dict[str, Any], gradient: Tensor) -> Tensor:
        """Learn from the last step, and multiply the descent by the estimated inverse Hessian."""
        state["n_iter"] += 1
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
            return -gradient
        change, move = gradient - state["prev_flat_grad"], state["d"] * state["t"]
        if (curvature := _dot(change, move)) > _LEAST_CURVATURE:
            state["H_diag"] = curvature / _dot(change, change)
            for name, entry in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
                state[name].append(entry)
                if len(state[name]) > self.param_groups[0]["history_size"]:
                    del state[name][0]
        history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
        direction: Tensor = -gradient
        shares = []
        for change, move, weight in reversed(history):
            shares.append(weight * _dot(move, direction))
            direction = direction - shares[-1] * change
        direction = direction * float(state["H_diag"])
        for change, move, weight in history:
            direction = direction + (shares.pop() - weight * _dot(change, direction)) * move
        return direction

    def _search(self, closure: Closure, start: Point, state: dict[str, Any], retries: int) -> Point:
        origin, direction = self._position(), state["d"]

        def evaluate(length: float) -> Point:
            self._place(origin + length * direction)
            _, loss, gradient = self._evaluate(closure)
            return Point(length, loss, _dot(gradient, direction), gradient)

        least_width = 1e-9 / direction.abs().max().item()
        found = strong_wolfe(evaluate, start, state["t"], least_width, retries)
        self._place(origin + found.step * direction)
        return found

    def _evaluate(self, closure: Closure) -> tuple[Any, float, Tensor]:
        """What the closure returns, and the loss and the gradient of what is to be lowered."""
        with grad_mode(True):
            result = closure()
        if result is None:
            raise ArgumentError("the closure of LBFGS must return the loss")
        parameters = self._parameters()
        self.state[parameters[0]]["func_evals"] += 1
        gradient = cat(
            [(zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
        )
        if self.param_groups[0]["maximize"]:
            return result, -float(result), -gradient
        return result, float(result), gradient

    def _position(self) -> Tensor:
        return cat([parameter.flatten() for parameter in self._parameters()])

    def _place(self, position: Tensor) -> None:
        parameters = self._parameters()
        parts = position.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.copy_(part.reshape(parameter.shape))


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a * b).sum())
