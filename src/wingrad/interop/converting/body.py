"""One trace of a model, as a list of calls to lowerings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wingrad.core import observation
from wingrad.core.mode import mode, no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import GraphError, WingradError
from wingrad.graph import name_scope

if TYPE_CHECKING:
    from wingrad.interop.converting.guards import Guards
    from wingrad.interop.converting.signature import Port

Modes = Mapping[str, bool]  # `training`, by the name of the layer


class Slot:
    """Stands for a value of the run: the model's tensor of that name, or one with that number.

    It is neither a tuple nor a dataclass, as `flatten` would take those apart.
    """

    def __init__(self, key: str | int) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and other.key == self.key

    def __repr__(self) -> str:
        return f"Slot({self.key!r})"


@dataclass(frozen=True)
class ByMode:
    """An argument that depends on the mode of a layer."""

    layer: str
    in_eval: Any
    in_training: Any


@dataclass
class Step:
    operator: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    layer: str | None  # None for arithmetic on sizes
    has_gradient: bool
    result: int
    dying: Sequence[str | int] = ()

    def call(self, values: Mapping[Any, Any], modes: Modes) -> Any:
        args = resolved(self.args, values, modes)
        kwargs = {name: resolved(each, values, modes) for name, each in self.kwargs.items()}
        if self.has_gradient:
            return self.function(*args, **kwargs)
        with no_grad():
            result = self.function(*args, **kwargs)
        # The lowering of a copy returns its very argument.
        return result.detach() if isinstance(result, Tensor) else result


def resolved(argument: Any, values: Mapping[Any, Any], modes: Modes) -> Any:
    if type(argument) is Slot:
        return values[argument.key]
    if type(argument) is tuple:
        return tuple([resolved(each, values, modes) for each in argument])
    if type(argument) is ByMode:
        chosen = argument.in_training if modes[argument.layer] else argument.in_eval
        return resolved(chosen, values, modes)
    return argument


@dataclass
class Body:
    ports: Sequence[Port]  # the tensors among the inputs, which have the first numbers
    arguments: Mapping[str, Any]  # the examples, with slots for their tensors
    guards: Guards
    state: Sequence[str]  # the parameters and buffers that it reads
    constants: Mapping[int, Array]
    steps: Sequence[Step]
    updates: Sequence[tuple[Slot, Slot]]  # what it writes to, and the new values
    outputs: Any  # with slots for their tensors
    kept: Sequence[str | int]  # the keys of the outputs and the new values
    custom_backward: tuple[str, ...]
    idle_backward: tuple[str, ...]  # functions that no gradient passed in the trace
    trained: frozenset[str]  # the parameters that required one there
    training: bool  # the root's mode in the trace
    traced_in: Modes  # of the layers that looked at their mode
    free: frozenset[str] = frozenset()  # those that may be in either

    def __deepcopy__(self, memo: object) -> Body:
        return self

    def misfits(self, modes: Modes) -> list[str]:
        """The layers that are in a mode which this trace does not serve."""
        bound = (item for item in self.traced_in.items() if item[0] not in self.free)
        return [name for name, training in bound if modes[name] != training]

    def serves(self, modes: Modes) -> bool:
        return not self.misfits(modes)

    def lost_backward(self, inputs: Sequence[Tensor], state: Mapping[str, Any]) -> tuple[str, ...]:
        """The functions whose own backward a gradient of this run may need."""
        if self.custom_backward or not self.idle_backward:
            return self.custom_backward
        frozen = [*inputs, *(x for name, x in state.items() if name not in self.trained)]
        return self.idle_backward if any(x.requires_grad for x in frozen) else ()

    def run(self, inputs: Sequence[Tensor], state: Mapping[str, Any], modes: Modes) -> Any:
        """The values that the outputs' slots stand for, by key."""
        values: dict[Any, Any] = {key: from_array(array) for key, array in self.constants.items()}
        values.update([*enumerate(inputs), *state.items()])
        is_named = mode.recorder is not None or observation.observer is not None
        for step in self.steps:
            try:
                with _scope(step.layer) if is_named and step.layer else nullcontext():
                    values[step.result] = step.call(values, modes)
            except (WingradError, TypeError) as error:
                # Python raises the second for a Dim. `wg.function` then traces on numbers.
                kind = type(error) if isinstance(error, WingradError) else GraphError
                place = f"in the layer {step.layer}" if step.layer else "in the model's forward"
                raise kind(f"{place}, at {step.operator}: {error}") from None
            for key in step.dying:
                del values[key]
        # Copies, since a value may be a view of a weight, or the very tensor that is written next.
        results = {key: _copy(values[key]) for key in self.kept}
        for target, new in self.updates:
            with no_grad() if isinstance(target.key, str) else nullcontext():
                values[target.key].copy_(results[new.key])
        return results


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def _scope(layer: str) -> Any:
    return name_scope(layer) if mode.recorder is not None else observation.within(layer)
