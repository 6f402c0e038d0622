"""Branches and loops. They run in Python, so a trace holds the branch taken and every turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from wingrad.core.dtype import bool_, int64
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.numbers import number
from wingrad.onnx.registry import importer, unsupported
from wingrad.ops.creation import full
from wingrad.ops.joining import stack
from wingrad.ops.sizes import as_size, existing_axis

Subgraph = Callable[..., list[Any]]


@importer("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple(then_branch() if number(condition) else else_branch())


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
    state, turns = list(initial), []
    goes_on = full((), True, dtype=bool_) if condition is None else condition
    for turn in count() if trips is None else range(as_size(number(trips))):
        if condition is not None and not number(goes_on):
            break
        goes_on, *results = body(full((), turn, dtype=int64), goes_on, *state)
        state = results[: len(state)]
        turns.append(results[len(state) :])
    if not turns and outputs > len(state):
        return *state, *_none_like(
            body(full((), 0, dtype=int64), goes_on, *state)[1 + len(state) :]
        )
    return *state, *map(stack, zip(*turns, strict=True))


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
    final, stacks = _scan(body, state, _directed(leading, scan_input_directions))
    stacks = _directed(stacks, scan_output_directions)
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


def _slices(tensors: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    """The first slice of each tensor, then the second, and so on."""
    if len(lengths := {len(x) for x in tensors}) > 1:
        raise ShapeError(f"the scanned inputs must have one length, not {sorted(lengths)}")
    return list(zip(*(x.unbind() for x in tensors), strict=True))


def _scan(
    body: Subgraph, state: Sequence[Tensor], scanned: Sequence[Tensor]
) -> tuple[Sequence[Tensor], list[Tensor]]:
    turns = []
    for items in _slices(scanned):
        results = body(*state, *items)
        state = results[: len(state)]
        turns.append(results[len(state) :])
    if not turns:
        trial = body(*state, *(x.new_zeros(x.shape[1:]) for x in scanned))
        return state, _none_like(trial[len(state) :])
    return state, list(map(stack, zip(*turns, strict=True)))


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
    samples = []
    for sample in _slices(inputs):
        final, stacks = _scan(body, sample[:-scanned], _directed(sample[-scanned:], directions))
        samples.append([*final, *stacks])
    return tuple(map(stack, zip(*samples, strict=True)))
