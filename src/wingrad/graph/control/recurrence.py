"""Running a recurrent cell along a sequence: step by step, or in a graph as one loop."""

from __future__ import annotations

from collections.abc import Callable

from wingrad.core.dim import known
from wingrad.core.mode import mode
from wingrad.core.tensor import Tensor
from wingrad.graph.building.builder import Builder
from wingrad.graph.control.loops import Trip, record_loop
from wingrad.ops.creation import graph_of
from wingrad.ops.joining import stack

State = tuple[Tensor, ...]  # (h,) or (h, c)
Transition = Callable[[Tensor, State], State]

# Unrolled steps run sooner than a loop's trips, but each adds to the time that compiling takes.
MOST_UNROLLED = 128


def is_unrolled(sequence: Tensor) -> bool:
    """A loop has one form for all lengths, so a new length needs no new program."""
    with graph_of(sequence):
        builder, length = mode.recorder, sequence.shape[0]
    if not isinstance(builder, Builder):
        return True
    return known(length) and length <= MOST_UNROLLED and not builder.sizes_vary


def recur(
    step: Transition, inputs: Tensor, state: State, present: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    """Every h and the last state. Time is the first axis of `inputs` and of `present`.

    Where `present` is False, the state passes unchanged.
    """
    scanned = [inputs] if present is None else [inputs, present]

    def trip(states: list[Tensor], slices: list[Tensor]) -> Trip:
        stepped = step(slices[0], tuple(states))
        pairs = zip(stepped, states, strict=True)
        kept = [new if present is None else new.where(slices[1], old) for new, old in pairs]
        return Trip(kept, kept[:1])

    if not is_unrolled(inputs):
        with graph_of(inputs):
            *last, outputs = record_loop(trip, state, scanned, reverse=reverse)
        return outputs, tuple(last)
    order, states, rows = -1 if reverse else 1, list(state), []
    # `unbind` has one gradient for all steps, where each `inputs[t]` would have a full-size one.
    for slices in list(zip(*(each.unbind() for each in scanned), strict=True))[::order]:
        states = list(trip(states, list(slices)).states)
        rows.append(states[0])
    return stack(rows[::order]), tuple(states)
