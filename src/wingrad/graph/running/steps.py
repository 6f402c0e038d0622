"""A program's nodes as calls of kernels on a list of slots, one for each value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from wingrad.core.device import CPU
from wingrad.core.device_array import as_array
from wingrad.core.observation import Observer
from wingrad.core.op import Array, Kernel
from wingrad.core.storage import LEAST_DONATED, overwriting, private
from wingrad.errors import WingradError
from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import Program, blame
from wingrad.graph.running.memory import VIEWS, MemoryPlan
from wingrad.ops.slicing import SLICE_PUT
from wingrad.ops.taking import PUT


class Step(NamedTuple):
    node: Operation
    kernel: Kernel
    inputs: list[int]
    output: int | slice | None  # None where the kernel writes into its first input
    dying: list[int]
    overwrites: bool = False  # its first input, which no later step reads


def is_large_put(node: Node) -> bool:
    """Whether it assigns to a part of a tensor, and would best do so in place."""
    if not isinstance(node, Operation) or node.op not in (SLICE_PUT, PUT):
        return False
    spec = node.output.spec
    return not node.attrs.get("reduce") and spec.device == CPU and prod(spec.shape) >= LEAST_DONATED


def steps_of(program: Program, memory: MemoryPlan, slots: Mapping[Value, int]) -> list[Step]:
    """Those that each run takes."""
    steps, read_later = [], set(program.outputs)
    for node in reversed(program.nodes):
        if not isinstance(node, Operation) or node.is_stable:
            continue
        dying = [slots[v] for v in {*node.inputs, *node.outputs} if v not in read_later]
        read_later.update(node.inputs)
        inputs, first = [slots[value] for value in node.inputs], slots[node.output]
        if writer := memory.writers.get(node.output):
            steps.append(Step(node, writer.write, [first, *inputs], None, dying))
            continue
        specs, kernel = node.plan()
        kernel = kernel or partial(node.op.reference, **node.attrs)
        reads_arena = node.op not in VIEWS and any(v in memory.backing for v in node.inputs)
        if isinstance(specs, list):
            kernel = partial(_call_for_several, kernel, reads_arena)
            steps.append(Step(node, kernel, inputs, slice(first, first + len(specs)), dying))
        else:
            if reads_arena or not specs.shape:
                kernel = partial(_call_for_one, kernel, reads_arena)
            overwrites = is_large_put(node) and inputs[0] in dying
            steps.append(Step(node, kernel, inputs, first, dying, overwrites))
    return steps[::-1]


def run(steps: Sequence[Step], slots: list[Any], observer: Observer | None = None) -> None:
    read = slots.__getitem__
    for node, kernel, inputs, output, dying, overwrites in steps:
        try:
            if overwrites:
                compute = partial(_call, node, kernel, read, inputs, observer)
                result = overwriting(slots, inputs[0], compute)
            elif observer is None:
                result = kernel(*map(read, inputs))
            else:
                result = observer.op(node, kernel, [*map(read, inputs)])
        except WingradError as error:
            raise blame(node, error) from None
        if output is not None:
            slots[output], result = result, None  # the slots alone keep arrays alive
        for slot in dying:
            slots[slot] = None


def _call(
    node: Operation, kernel: Kernel, read: Kernel, inputs: list[int], observer: Observer | None
) -> Any:
    arrays = [*map(read, inputs)]
    return kernel(*arrays) if observer is None else observer.op(node, kernel, arrays)


def _call_for_one(kernel: Kernel, reads_arena: bool, *arrays: Array) -> Array:
    # Any kernel may return a view of an input, which would outlive the time that the plan has
    # given it.
    result: Array = as_array(kernel(*arrays))
    return private(result) if reads_arena else result


def _call_for_several(kernel: Kernel, reads_arena: bool, *arrays: Array) -> list[Array]:
    results = list(map(as_array, kernel(*arrays)))
    return list(map(private, results)) if reads_arena else results
