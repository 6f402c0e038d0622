"""Making, counting, saving and restoring what an optimiser keeps for each parameter."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import Any, Generic, TypeVar

from wingrad.core.device import Device
from wingrad.core.dtype import float64
from wingrad.core.mode import recording
from wingrad.core.tensor import Tensor
from wingrad.core.views import state_entry
from wingrad.errors import ShapeError
from wingrad.ops.creation import full, tensor, zeros
from wingrad.ops.writes import make_donatable

Coefficients = TypeVar("Coefficients")


def initial_state(parameter: Tensor, value: float = 0.0, is_scalar: bool = False) -> Tensor:
    """A tensor like `parameter`: a real one even while a step is traced, which it must outlast."""
    with recording(None):
        shape = () if is_scalar else parameter.shape
        state = full(shape, value, dtype=parameter.dtype, device=parameter.device)
        return make_donatable(state)


class StepCounter(Generic[Coefficients]):
    """Advances the step counts of a group, and gives each the coefficients that go with it.

    Each parameter has a count of its own, as one without a gradient sits a step out. Counts that
    have always moved together hold the very same array, which shows that they are equal without
    reading them, and the arithmetic is done once for them all.
    """

    def __init__(self, coefficients_at: Callable[[Tensor], Coefficients]) -> None:
        self._coefficients_at = coefficients_at
        self._zero: Tensor | None = None
        # By the id of a count's old array, which is kept so that the id stays unique.
        self._done: dict[int, tuple[object, Tensor, Coefficients]] = {}

    def new_count(self) -> Tensor:
        with recording(None):
            if self._zero is None:
                self._zero = zeros((), dtype=float64)
            return self._zero._snapshot()

    def advance(self, count: Tensor) -> Coefficients:
        """Add 1 to `count`, and return the coefficients for the new value."""
        old = count._current()._data
        if id(old) not in self._done:
            new = count + 1
            self._done[id(old)] = old, new, self._coefficients_at(new)
        _, new, coefficients = self._done[id(old)]
        count._assign(new)
        return coefficients


class Transfers:
    """Coefficients are worked out on the CPU. This sends each set to each device once."""

    def __init__(self) -> None:
        self._done: dict[tuple[int, Device], tuple[Tensor, Tensor]] = {}

    def __call__(self, parameter: Tensor, coefficients: Tensor) -> Tensor:
        key = id(coefficients), parameter.device
        if key not in self._done:
            self._done[key] = coefficients, coefficients.to(parameter.device)
        return self._done[key][1]


def snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return state_entry(value, {})
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    return deepcopy(value)


def restored(
    saved: Mapping[str, Any], parameter: Tensor, shaped: Collection[str], steps: dict[float, Tensor]
) -> dict[str, Any]:
    """One parameter's state. Equal step counts come to share their array through `steps`."""
    state = {}
    for name, value in saved.items():
        # Before 1.12, PyTorch's own optimisers counted in Python.
        if name == "step" and (shaped or isinstance(value, Tensor)):
            count = float(value)
            state[name] = steps.setdefault(count, tensor(count, dtype=float64))._snapshot()
        elif name in shaped and value is not None and value.shape != parameter.shape:
            raise ShapeError(
                f"the saved {name} has the shape {value.shape}, but its parameter "
                f"{parameter.shape}; list the same parameters, in the same order, as when saving"
            )
        else:
            state[name] = _beside(parameter, value)
    return state


def _beside(parameter: Tensor, value: Any) -> Any:
    if type(value) is list:
        return [_beside(parameter, item) for item in value]
    if not isinstance(value, Tensor):
        return deepcopy(value)
    dtype = parameter.dtype if value.is_floating_point() else value.dtype
    return value.detach().to(parameter.device, dtype).clone()
