"""The nodes of a program with a GPU, as calls of kernels on a list of slots, one for each value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from wingrad.core.device_array import as_array
from wingrad.core.observation import Observer
from wingrad.core.op import Array, Kernel
from wingrad.errors import WingradError
from wingrad.graph.ir import Operation, Value
from wingrad.graph.program import Program, blame


class KernelCall(NamedTuple):
    node: Operation
    kernel: Kernel
    inputs: list[int]
    output: int | slice
    dying: list[int]


def steps_of(program: Program, slots: Mapping[Value, int]) -> list[KernelCall]:
    """Those that each run takes."""
    steps, read_later = [], set(program.outputs)
    for node in reversed(program.nodes):
        if not isinstance(node, Operation) or node.is_stable:
            continue
        dying = [slots[v] for v in {*node.inputs, *node.outputs} if v not in read_later]
        read_later.update(node.inputs)
        inputs, first = [slots[value] for value in node.inputs], slots[node.output]
        specs, kernel = node.plan()
        kernel = kernel or partial(node.op.reference, **node.attrs)
        if isinstance(specs, list):
            several = slice(first, first + len(specs))
            steps.append(
                KernelCall(node, partial(_call_for_several, kernel), inputs, several, dying)
            )
        else:
            kernel = kernel if specs.shape else partial(_call_for_one, kernel)
            steps.append(KernelCall(node, kernel, inputs, first, dying))
    return steps[::-1]


def run(steps: Sequence[KernelCall], slots: list[Any], observer: Observer | None = None) -> None:
    read = slots.__getitem__
    for node, kernel, inputs, output, dying in steps:
        try:
            if observer is None:
                result = kernel(*map(read, inputs))
            else:
                result = observer.op(node, kernel, [*map(read, inputs)])
        except WingradError as error:
            raise blame(node, error) from None
        slots[output], result = result, None  # the slots alone keep arrays alive
        for slot in dying:
            slots[slot] = None


def _call_for_one(kernel: Kernel, *arrays: Array) -> Array:
    result: Array = as_array(kernel(*arrays))
    return result


def _call_for_several(kernel: Kernel, *arrays: Array) -> list[Array]:
    return list(map(as_array, kernel(*arrays)))
