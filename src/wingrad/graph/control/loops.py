"""`wg.while_loop`, and the more general loop behind it, which also scans and stacks tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count as counter
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.dtype import bool_, int64
from wingrad.core.tensor import Tensor
from wingrad.errors import DeviceError, DTypeError, GraphError, ShapeError
from wingrad.graph.control.bodies import BodyBuilder, Write, unshared, write_back
from wingrad.graph.control.nodes import MOST_TRIPS, too_many_trips
from wingrad.graph.control.operands import (
    as_operands,
    as_truth,
    graph_among,
    is_recording,
    outline,
    require_functions,
)
from wingrad.graph.control.repetition import Loop, slice_spec
from wingrad.graph.nested import flatten, unflatten
from wingrad.ops.creation import full, tensor

_NO_COUNT = np.iinfo(np.int64).max


class Trip(NamedTuple):
    """What one trip of a loop gives."""

    states: Sequence[Tensor]
    rows: Sequence[Tensor] = ()  # each is stacked with those of the other trips
    goes_on: Tensor | None = None  # a bool without axes; None in a loop that only counts


LoopBody = Callable[[list[Tensor], list[Tensor]], Trip]  # from the states and the slices


def while_loop(test: Callable[..., Any], body: Callable[..., Any], state: Any) -> Any:
    """`while test(*state): state = body(*state)`, which returns the last state.

    In a traced function or a graph it is one node, and each run makes as many trips as it needs,
    up to a million. `state` is a tuple of tensors, or of containers of them, and numbers become
    tensors. Each keeps its dtype and its number of dimensions. Both functions may use any other
    tensor or layer.

    ```python
    @wg.function
    def halvings(x):
        _, count = wg.while_loop(lambda x, n: x > 1, lambda x, n: (x / 2, n + 1), (x, 0))
        return count

    assert halvings(wg.tensor(8.0)).item() == 3
    assert halvings(wg.tensor(100.0)).item() == 7
    ```
    """
    require_functions("while_loop", test=test, body=body)
    form = _Form(state)

    def goes_on(states: Sequence[Tensor]) -> Tensor | bool:
        return as_truth(test(*form.arguments(states)), "what the test of while_loop returns")

    def step(states: list[Tensor], _: list[Tensor]) -> Trip:
        states = form.next_states(body(*form.arguments(states)), states)
        return Trip(states, goes_on=_as_tensor(goes_on(states)))

    with graph_among(flatten(state)[0]):
        states = form.first_states(state)
        truth = goes_on(states)
        with graph_among([truth]):
            if is_recording():
                return form.result(record_loop(step, states, first=_as_tensor(truth)))
        for trips in counter():
            if not truth:
                break
            if trips == MOST_TRIPS:
                raise too_many_trips()
            states = form.next_states(body(*form.arguments(states)), states)
            truth = goes_on(states)
        return form.result(states)


def _as_tensor(truth: Tensor | bool) -> Tensor:
    return truth if isinstance(truth, Tensor) else full((), truth, dtype=bool_)


class _Form:
    """The containers of a loop's state. Each trip gets tensors of its own to write to."""

    def __init__(self, state: Any) -> None:
        self._is_lone = not isinstance(state, tuple | list)
        self._kind = type(state) if hasattr(state, "_fields") else None
        leaves, self._structure = flatten(as_operands(state))
        self._is_none = [leaf is None for leaf in leaves]

    def first_states(self, state: Any) -> list[Tensor]:
        leaves = [leaf for leaf in flatten(state)[0] if leaf is not None]
        device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), CPU)
        return [_own(leaf, device=device) for leaf in leaves]

    def next_states(self, returned: Any, before: Sequence[Tensor]) -> list[Tensor]:
        leaves, structure = flatten(as_operands(returned))
        if structure != self._structure:
            leaves, structure = flatten((returned,))  # the only argument, itself a tuple
        if structure != self._structure or [x is None for x in leaves] != self._is_none:
            raise GraphError(
                "the body of while_loop must return a state like the one that it takes, "
                f"{outline(*flatten(self.arguments(before)))}, not {outline(*flatten(returned))}"
            )
        pairs = zip((leaf for leaf in leaves if leaf is not None), before, strict=True)
        return [_own(leaf, dtype=old.dtype, device=old.device) for leaf, old in pairs]

    def arguments(self, states: Sequence[Tensor]) -> tuple[Any, ...]:
        left = iter(states)
        leaves = (None if is_none else next(left) for is_none in self._is_none)
        return unflatten(self._structure, leaves)  # type: ignore[no-any-return]

    def result(self, states: Sequence[Tensor]) -> Any:
        arguments = self.arguments(states)
        if self._is_lone:
            return arguments[0]
        return self._kind(*arguments) if self._kind else arguments


def _own(leaf: Any, **options: Any) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf.clone()
    if not isinstance(leaf, Number | np.ndarray | np.generic):
        raise DTypeError(
            f"the state of while_loop holds tensors and numbers, not a {type(leaf).__name__}; "
            "the body can use other things without taking them as arguments"
        )
    return tensor(leaf, **options)


def record_loop(
    step: LoopBody,
    states: Sequence[Tensor],
    scanned: Sequence[Tensor] = (),
    *,
    count: Tensor | int | None = None,
    first: Tensor | None = None,
    reverse: bool = False,
    copies_constants: bool = False,
) -> list[Tensor]:
    """Add a loop to the graph that is being recorded. Returns its last states, then its stacks.

    It makes a trip for each slice of `scanned` along the first axis, or else at most `count`. It
    makes none unless `first` is true, and stops when a trip says so.
    """
    count = scanned[0].shape[0] if scanned else count
    growing = [set[int]() for _ in states]  # the axes whose sizes change
    while True:
        with BodyBuilder(copies_constants=copies_constants) as builder:
            leaves = [*map(builder.state_input, (x._spec for x in states), growing)]
            slices = [builder.input("slice", slice_spec(x), x.requires_grad) for x in scanned]
            trip = step(list(map(unshared, leaves)), list(map(unshared, slices)))
            following, rows = (list(map(builder.result, each)) for each in trip[:2])
            goes_on = None if trip.goes_on is None else builder.result(trip.goes_on)
            writes = builder.take_writes()
        # As in eager mode, a state from the CPU follows the others to their GPU.
        pairs = zip(states, following, strict=True)
        moved = [old.to(new.device) if old.device == CPU else old for old, new in pairs]
        if [each.device for each in moved] != [each.device for each in states]:
            states = moved
            continue
        changing = [*map(set.union, growing, map(_changing_axes, leaves, following))]
        if changing == growing:
            break
        growing = changing

    is_counted = goes_on is None and first is None and not isinstance(count, Tensor)
    if goes_on is None and not scanned and isinstance(count, int) and count > MOST_TRIPS:
        raise too_many_trips(count)
    # A tensor from outside that the body writes to is one more state.
    written = [builder.captures[key] for key in writes]
    others = [each for key, each in builder.captures.items() if key not in writes]
    for (_, leaf), write in zip(written, writes.values(), strict=True):
        if write.is_taped and not leaf._requires_grad:
            raise GraphError(
                f"a gradient cannot follow the loop's write to {leaf.name!r}, which is from "
                "outside its body; put that tensor in the state"
            )
    loop = Loop(
        builder.owner,
        [*leaves, *(each.leaf for each in written)],
        slices,
        [each.leaf for each in others],
        [*following, *(each.value for each in writes.values())],
        rows,
        goes_on,
        count if is_counted else None,
        reverse,
    )
    arguments = [*states, *(x.outer for x in written), *scanned, *(x.outer for x in others)]
    if not isinstance(count, Tensor):
        count = full((), _NO_COUNT if count is None else count, dtype=int64)

    def add_node() -> list[Tensor]:
        outputs = loop.apply(count, first, arguments)
        for capture, write in zip(written, writes.values(), strict=True):
            write_back(capture.outer, Write(outputs.pop(len(states)), write.is_taped))
        return outputs

    return builder.outer.call(add_node)  # type: ignore[no-any-return]


def _changing_axes(old: Tensor, new: Tensor) -> set[int]:
    change = f"but its body turns a {old._spec} into a {new._spec}"
    if old.dtype is not new.dtype:
        raise DTypeError(f"a loop's state must keep its dtypes, {change}; cast with .to(dtype)")
    if old.ndim != new.ndim:
        raise ShapeError(f"a loop's state must keep its numbers of dimensions, {change}")
    if old.device != new.device:
        raise DeviceError(f"a loop's state must stay on its devices, {change}")
    return {axis for axis in range(old.ndim) if old.shape[axis] != new.shape[axis]}
