"""Optimisers that treat each element alone, by a formula in ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, ClassVar

from wingrad.core.device import Device
from wingrad.core.dtype import DType, float16, float32
from wingrad.core.mode import mode
from wingrad.core.tensor import Tensor
from wingrad.ops.joining import stack
from wingrad.ops.optimizer import live_numbers
from wingrad.optim.optimizer import Group, Optimizer
from wingrad.optim.state import StepCounter, initial_state

State = dict[str, Tensor]


class Scalars(SimpleNamespace):
    """Tensors of no dimensions, by name."""

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tensor: ...


class ElementwiseOptimizer(Optimizer):
    """A subclass names its state and its numbers, and gives the formula, which a trace fuses."""

    _uncalled = ("_init_group",)
    _scalar_state: ClassVar[tuple[str, ...]] = ()

    def _initial(self, group: Group) -> dict[str, float]:
        """The entries of a parameter's state but for its count of steps, and how they start."""
        return dict.fromkeys(self._shaped_state, 0.0)

    def _numbers(self, group: Group) -> dict[str, float]:
        """The settings that the formula reads. They may change without a new trace."""
        raise NotImplementedError

    def _by_step(self, step: Tensor, c: Scalars) -> dict[str, Tensor]:
        """Further coefficients, which are worked out in float64 from the count of steps."""
        return {}

    def _stepped(self, c: Scalars, x: Tensor, gradient: Tensor, state: State) -> Tensor:
        """The parameter after `x`. Its new state replaces the entries of `state`."""
        raise NotImplementedError

    def _update(self, group: Group, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        counter, initial = self._counter(group), self._initial(group)
        decays = group.get("weight_decay") or mode.recorder is not None  # a trace serves any value
        for parameter, gradient in pairs:
            kept = self._state_of(parameter, initial, counter.new_count)
            dtype = float32 if parameter.dtype is float16 else parameter.dtype
            c = counter.advance(kept["step"])(parameter.device, dtype)
            x, gradient = parameter.to(dtype), gradient.to(dtype)
            if decays and group.get("decoupled_weight_decay"):
                x = c.shrink * x
            elif decays:
                gradient = gradient + c.penalty * x
            state = {name: kept[name].to(dtype) for name in initial}
            parameter._assign(self._stepped(c, x, gradient, state).to(parameter.dtype))
            for name, value in state.items():
                kept[name]._assign(value.to(parameter.dtype))

    def _state_of(
        self, parameter: Tensor, initial: dict[str, float], new_count: Callable[[], Tensor]
    ) -> State:
        state: State = self.state[parameter]
        if "step" not in state:
            state["step"] = new_count()
        for name, value in initial.items():
            if name not in state:
                state[name] = initial_state(parameter, value, name in self._scalar_state)
        return state

    def _counter(self, group: Group) -> StepCounter[Callable[[Device, DType], Scalars]]:
        def read() -> dict[str, float]:
            return self._numbers(group) | weight_decay(group)

        values = live_numbers(lambda: [*read().values()]).unbind()
        numbers = dict(zip(read(), values, strict=True))

        def coefficients_at(step: Tensor) -> Callable[[Device, DType], Scalars]:
            named = numbers | self._by_step(step, Scalars(**numbers))

            @cache
            def converted(device: Device, dtype: DType) -> Scalars:
                values = stack([*named.values()]).to(device, dtype).unbind()
                return Scalars(**dict(zip(named, values, strict=True)))

            return converted

        return StepCounter(coefficients_at)


def weight_decay(group: Group) -> dict[str, float]:
    """It either adds a penalty to the gradient, or shrinks the parameter."""
    decay = group.get("weight_decay", 0)
    if group.get("decoupled_weight_decay"):
        return {"penalty": 0, "shrink": 1 - group["lr"] * decay}
    return {"penalty": decay, "shrink": 1}
