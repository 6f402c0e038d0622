"""Branches and loops. In a graph they are the nodes of `wg.cond` and `wg.while_loop`.

Such a node cannot hold every subgraph: a sequence may grow from trip to trip, branches may differ
in rank, or one may not suit the shapes at hand. Python then decides, as it does in eager mode, and
the trace serves the runs that would decide the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from wingrad.core.dim import deferred, depends_on_data
from wingrad.core.dtype import bool_, int64
from wingrad.core.mode import recording
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, WingradError
from wingrad.graph.building.state import GraphBuilder
from wingrad.graph.control.branches import record_cond
from wingrad.graph.control.loops import Trip, record_loop
from wingrad.graph.control.nodes import (
    MOST_TRIPS,
    TooManyTripsError,
    require_one_length,
    too_many_trips,
)
from wingrad.graph.control.operands import as_truth, graph_among, is_recording
from wingrad.onnx.numbers import folded, number
from wingrad.onnx.registry import importer, unsupported
from wingrad.ops.creation import full
from wingrad.ops.joining import stack
from wingrad.ops.sizes import as_size, existing_axis

Subgraph = Callable[..., list[Any]]

_SUSPICIOUS_TRIPS = 100  # exporters give a `while` the largest count, and most end soon


@contextmanager
def _attempt() -> Iterator[None]:
    """If the block fails, Python is to decide. It meets any fault of the model again."""
    try:
        yield
    except TooManyTripsError:
        raise
    except WingradError:
        pass


def _truth(condition: Tensor) -> Tensor:
    truth = as_truth(condition, "the condition")
    assert isinstance(truth, Tensor)
    return truth


def _is_always_true(condition: Tensor | None) -> bool:
    return condition is None or folded(condition) == (True,)


@importer("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    with graph_among([condition]):
        if is_recording() and not _is_settled(condition):
            with _attempt():
                truth = _truth(condition)
                return tuple(record_cond(truth, then_branch, else_branch, copies_constants=True))
        return tuple(then_branch() if number(condition) else else_branch())


def _is_settled(condition: Tensor) -> bool:
    """Whether it is a constant, or follows from sizes for which the trace has an example."""
    if (value := folded(condition)) is not None and not depends_on_data(value):
        with _attempt():
            number(condition)
            return True
    return False


@importer("Loop")
def loop(
    trips: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Any,
    body: Subgraph,
    outputs: int,
) -> tuple[Any, ...]:
    if trips is None and condition is None:
        raise ArgumentError("it has neither a trip count nor a condition, so it would never end")
    with graph_among([trips, condition, *initial]):
        if is_recording():
            with _attempt():
                return _loop_node(trips, condition, initial, body)
        return _loop_in_python(trips, condition, initial, body, outputs)


def _true() -> Tensor:
    return full((), True, dtype=bool_)


def _loop_node(
    trips: Tensor | None, condition: Tensor | None, initial: Sequence[Any], body: Subgraph
) -> tuple[Tensor, ...]:
    def step(states: list[Tensor], _: list[Tensor]) -> Trip:
        turn, *own = states
        goes_on, *results = body(turn, _true(), *own)
        following, rows = _split(results, own)
        is_counted = condition is None or _is_always_true(goes_on)
        return Trip([turn + 1, *following], rows, None if is_counted else _truth(goes_on))

    most: Any = None if trips is None else trips.reshape(())
    if most is not None and (value := folded(most)) is not None:
        most = deferred(max, value[0], 0)
    first = None if condition is None or _is_always_true(condition) else _truth(condition)
    states = [full((), 0, dtype=int64), *_tensors(initial)]
    return tuple(record_loop(step, states, count=most, first=first, copies_constants=True)[1:])


def _tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    if not all(isinstance(each, Tensor) for each in values):
        raise DTypeError("a loop's node holds no sequences and no optionals")
    return values


def _split(results: Sequence[Any], states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The next states and the rows. A constant, which is on the CPU, joins its state on a GPU."""
    pairs = zip(_tensors(results), states, strict=False)
    following = [new.to(old.device) if old.is_cuda else new for new, old in pairs]
    return following, list(results[len(states) :])


def _loop_in_python(
    trips: Tensor | None,
    condition: Tensor | None,
    initial: Sequence[Any],
    body: Subgraph,
    outputs: int,
) -> tuple[Any, ...]:
    most = None if trips is None else as_size(number(trips))
    is_long = most is None or most > MOST_TRIPS
    if is_long and condition is None:
        raise too_many_trips(most)
    state, turns = list(initial), []
    goes_on = _true() if condition is None else condition
    for turn in count() if most is None else range(most):
        if condition is not None and not number(goes_on):
            break
        if turn == MOST_TRIPS:
            raise too_many_trips()
        if is_long and turn == _SUSPICIOUS_TRIPS and _never_stops(body, state):
            raise too_many_trips(most)
        goes_on, *results = body(full((), turn, dtype=int64), _true(), *state)
        state = results[: len(state)]
        turns.append(results[len(state) :])
    if not turns and outputs > len(state):
        trial = body(full((), 0, dtype=int64), _true(), *state)
        return *state, *_none_like(trial[1 + len(state) :])
    return *state, *map(stack, zip(*turns, strict=True))


def _never_stops(body: Subgraph, state: Sequence[Any]) -> bool:
    """Whether the body's condition is true whatever the turn and the state."""
    turn = full((), 0, dtype=int64)
    with _attempt(), recording(GraphBuilder()):
        return _is_always_true(body(turn, _true(), *state)[0])
    return False


def _none_like(examples: Sequence[Tensor]) -> list[Tensor]:
    """The stacks of a loop without turns. It takes a trial turn to learn their types and shapes."""
    return [example.new_zeros(0, *example.shape) for example in examples]


@importer("Scan")
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Shape = (),
    scan_input_directions: Shape = (),
    scan_output_axes: Shape = (),
    scan_output_directions: Shape = (),
    directions: Shape = (),
    opset: int,
) -> tuple[Tensor, ...]:
    if not 0 < num_scan_inputs <= len(inputs) - (opset < 9):
        unsupported("num_scan_inputs", num_scan_inputs)
    if opset < 9:
        return _scan_batch(body, inputs[0], inputs[1:], num_scan_inputs, directions)
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = _one_each("scan_input_axes", scan_input_axes, scanned)
    leading = [
        x.movedim(existing_axis("Scan", axis, x.ndim), 0)
        for x, axis in zip(scanned, axes, strict=True)
    ]
    results = _scan(body, state, _directed(leading, scan_input_directions))
    final, stacks = results[: len(state)], _directed(results[len(state) :], scan_output_directions)
    axes = _one_each("scan_output_axes", scan_output_axes, stacks)
    return *final, *(x.movedim(0, axis) for x, axis in zip(stacks, axes, strict=True))


def _one_each(name: str, values: Shape, tensors: Sequence[Tensor]) -> Shape:
    if values and len(values) != len(tensors):
        raise ArgumentError(
            f"{name} {values} must have one entry for each of {len(tensors)} tensors"
        )
    return values or (0,) * len(tensors)


def _directed(tensors: Sequence[Tensor], directions: Shape) -> list[Tensor]:
    pairs = zip(tensors, _one_each("the directions", directions, tensors), strict=True)
    return [x.flip(0) if is_reversed else x for x, is_reversed in pairs]


def _scan(body: Subgraph, state: Sequence[Tensor], scanned: Sequence[Tensor]) -> list[Tensor]:
    """The last states, then the stacks."""

    def step(states: list[Tensor], slices: list[Tensor]) -> Trip:
        return Trip(*_split(body(*states, *slices), states))

    require_one_length([x.shape[existing_axis("Scan", 0, x.ndim)] for x in scanned])
    with graph_among([*state, *scanned]):
        if is_recording():
            with _attempt():
                return record_loop(step, state, scanned, copies_constants=True)
        require_one_length(list(map(len, scanned)))
        turns = []
        for slices in zip(*(x.unbind() for x in scanned), strict=True):
            state, rows, _ = step(list(state), list(slices))
            turns.append(rows)
        if not turns:
            trial = step(list(state), [x.new_zeros(x.shape[1:]) for x in scanned])
            return [*state, *_none_like(trial.rows)]
        return [*state, *map(stack, zip(*turns, strict=True))]


def _scan_batch(
    body: Subgraph,
    lengths: Tensor | None,
    inputs: Sequence[Tensor],
    scanned: int,
    directions: Shape,
) -> tuple[Tensor, ...]:
    """In opset 8 every input and output has a batch in front."""
    if lengths is not None:
        raise ArgumentError("sequence_lens is not supported; export with opset 9 or later")

    def one_sample(*sample: Tensor) -> list[Tensor]:
        return _scan(body, sample[:-scanned], _directed(sample[-scanned:], directions))

    return tuple(_scan(one_sample, (), inputs))
