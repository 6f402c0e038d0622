"""Scaling the loss, so that small gradients survive in float16."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, SupportsFloat

from wingrad.amp.autocast_mode import can_enable
from wingrad.core.mode import mode, no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, AutogradError, GraphError

_SAVED = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class GradScaler:
    """Multiplies the loss by a factor, divides the gradients by it, and skips steps that overflow.

    The factor falls after each overflow, and grows after `growth_interval` steps without one.
    Disabled, as one for "cuda" is without a GPU, it only steps the optimiser, and can be traced.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and can_enable("GradScaler", device)
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise ArgumentError(
                "backoff_factor must be below 1 and growth_factor above it, "
                f"not {backoff_factor} and {growth_factor}"
            )
        values = float(init_scale), growth_factor, backoff_factor, growth_interval, 0
        self._state: dict[str, Any] = dict(zip(_SAVED, values, strict=True))
        # Since the last update, by the id of each optimiser.
        self._is_finite: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """The loss times the factor; or each of a list or a tuple of losses."""
        if not self._enabled:
            return outputs
        if mode.recorder is not None:
            raise GraphError("an enabled GradScaler branches on values; use it outside the trace")
        if isinstance(outputs, Tensor):
            return outputs * self.get_scale()
        return type(outputs)(map(self.scale, outputs))

    @no_grad()
    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the factor now, to clip them. Otherwise `step` does it."""
        if not self._enabled:
            return
        if id(optimizer) in self._is_finite:
            raise AutogradError("these gradients are unscaled already; call update() after step()")
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [p.grad.div_(self.get_scale()) for p in parameters if p.grad is not None]
        self._is_finite[id(optimizer)] = all(each.isfinite().all() for each in gradients)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step(...)` on the unscaled gradients, unless one of them is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise ArgumentError("an enabled GradScaler cannot unscale the gradients of a closure")
        if id(optimizer) in self._stepped:
            raise AutogradError("this optimiser has stepped already; call update() after step()")
        if id(optimizer) not in self._is_finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if self._is_finite[id(optimizer)] else None

    def update(self, new_scale: SupportsFloat | None = None) -> None:
        """Choose the next factor, once all optimisers have stepped."""
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._is_finite:
            raise AutogradError("no gradients have been checked; call step() before update()")
        elif not all(self._is_finite.values()):
            state.update(scale=state["scale"] * state["backoff_factor"], _growth_tracker=0)
        elif state["_growth_tracker"] + 1 >= state["growth_interval"]:
            state.update(scale=state["scale"] * state["growth_factor"], _growth_tracker=0)
        else:
            state["_growth_tracker"] += 1
        self._is_finite, self._stepped = {}, set()

    def get_scale(self) -> float:
        """The present factor, which is 1 if the scaler is disabled."""
        return float(self._state["scale"]) if self._enabled else 1.0

    def is_enabled(self) -> bool:
        """False if it was made with `enabled=False`, or for a GPU that is not there."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The factor, its settings and the steps since it changed; empty if it is disabled."""
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned. A disabled scaler ignores it."""
        if not self._enabled:
            return
        if missing := [name for name in _SAVED if name not in state_dict]:
            raise ArgumentError(f"the state dict lacks {missing}; was its GradScaler disabled?")
        self._state = {name: state_dict[name] for name in _SAVED}
