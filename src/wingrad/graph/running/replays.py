"""Cutting a run into parts on the host and on a GPU, which replays each as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

from wingrad.core.device import CPU, Device, backend
from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.running.steps import KernelCall, run
from wingrad.ops.cast import TRANSFER

Part = Callable[[list[Any]], None]  # takes its steps on a run's slots

_LEAST_STEPS = 4  # a replay takes three launches itself
# A replay copies its inputs and its results. This much takes about as long as one launch.
_COPIED_BYTES_FOR_A_STEP = 2 << 20


def _place(node: Node) -> Device:
    is_step = isinstance(node, Operation) and not node.is_stable and node.op is not TRANSFER
    return node.output.spec.device if is_step and not node.communicates else CPU


def gathered_by_device(program: Program) -> Program:
    """In an order in which the host, which advances counters and keys, seldom interrupts."""
    turns: dict[Node, int] = {}
    earliest = latest = 0
    for node in program.nodes:
        place = _place(node)
        after = (turns[value.node] + (_place(value.node) != place) for value in node.inputs)
        turns[node] = max([int(place != CPU), earliest, *after])
        if node.communicates:  # nothing passes it, so that it overlaps with what comes after it
            turns[node] = earliest = max(turns[node], latest + 1)
        latest = max(latest, turns[node])
    nodes = sorted(program.nodes, key=lambda node: (turns[node], str(_place(node))))
    return Program(program.inputs, nodes, program.outputs)


def parts_of(
    steps: Sequence[KernelCall], slots: Mapping[Value, int], stable: list[Any]
) -> Iterator[Part]:
    """`stable` has the values that are the same in every run, which a graph reads in place."""
    for place, group in groupby(steps, key=lambda step: _place(step.node)):
        own = list(group)
        if place == CPU or len(own) < _LEAST_STEPS:
            yield partial(run, own)
            continue
        dying = {slot for step in own for slot in step.dying}
        made = dict.fromkeys(value for step in own for value in step.node.outputs)
        read = dict.fromkeys(value for step in own for value in step.node.inputs)
        inputs = [value for value in read if value not in made and not value.node.is_stable]
        outputs = [value for value in made if slots[value] not in dying]
        copied = sum(prod(v.spec.shape) * v.spec.dtype.itemsize for v in (*inputs, *outputs))
        if copied > _COPIED_BYTES_FOR_A_STEP * len(own):
            yield partial(run, own)
            continue
        given, results = [slots[v] for v in inputs], [slots[v] for v in outputs]
        replay = backend(place.type).Replay(place, partial(_compute, own, stable, given, results))
        yield partial(_replay, replay, given, results, dying.intersection(given))


def _compute(
    steps: list[KernelCall], stable: list[Any], given: list[int], results: list[int], *arrays: Any
) -> list[Any]:
    slots = stable.copy()
    for slot, array in zip(given, arrays, strict=True):
        slots[slot] = array
    run(steps, slots)
    return [slots[slot] for slot in results]


def _replay(
    replay: Callable[..., Sequence[Any]],
    given: list[int],
    results: list[int],
    dying: set[int],
    slots: list[Any],
) -> None:
    for slot, array in zip(results, replay(*[slots[slot] for slot in given]), strict=True):
        slots[slot] = array
    for slot in dying:
        slots[slot] = None
