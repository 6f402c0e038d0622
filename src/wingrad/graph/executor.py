"""Running a program. Each choice is made once, so a run is little more than its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wingrad.core import observation
from wingrad.core.device_array import on_host
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.storage import private, shared
from wingrad.errors import GraphError, WingradError
from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.memory import MemoryPlan
from wingrad.graph.passes import optimize
from wingrad.graph.program import Program, blame
from wingrad.graph.stable import StableValues
from wingrad.graph.steps import Step, run, steps_of
from wingrad.graph.stretches import gather_by_device, stretches_of


class Executable:
    """A program that is ready to run, in any number of threads at once."""

    def __init__(self, program: Program) -> None:
        gather_by_device(program)
        self.program, self.memory = program, MemoryPlan(program)
        values = [*program.inputs, *(value for node in program.nodes for value in node.outputs)]
        self._slots = {value: slot for slot, value in enumerate(dict.fromkeys(values))}
        self._stable = StableValues(program, list(self._slots))
        self._changing = [i for i, value in enumerate(program.inputs) if not value.node.is_stable]
        self._outputs = [self._slots[value] for value in program.outputs]
        self._steps = steps_of(program, self.memory, self._slots)
        self._idle_arenas: list[list[tuple[int, Array]]] = []

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs, given the inputs. Nothing will write to them again."""
        with recording(None):
            version = self._stable.version_for(arrays)
            slots: list[Any] = version.slots.copy()
            for position in self._changing:
                slots[position] = arrays[position]
            try:
                arena = self._idle_arenas.pop()
            except IndexError:
                arena = self._new_arena()
            for slot, view in arena:
                slots[slot] = view
            try:
                if id(arena) not in version.bound:
                    steps = [self._bind(step, slots) for step in self._steps]
                    stretches = [*stretches_of(steps, self._slots, version.slots)]
                    version.bound[id(arena)] = steps, stretches
                steps, stretches = version.bound[id(arena)]
                if (observer := observation.observer) is None:
                    for stretch in stretches:
                        stretch(slots)
                else:  # step by step, as a CUDA graph's nodes cannot be timed
                    run(steps, slots, observer)
                return [private(slots[slot]) for slot in self._outputs]
            finally:
                self._idle_arenas.append(arena)

    def _bind(self, step: Step, slots: list[Any]) -> Step:
        """A step that meets the same arrays in every run can take them now."""
        node, writers = step.node, self.memory.writers
        if node.output not in writers or not all(
            v in writers or v.node.is_stable for v in node.inputs
        ):
            return step
        arrays, bind = [slots[slot] for slot in step.inputs], writers[node.output].bind
        return Step(node, bind(*arrays) if bind else partial(step.kernel, *arrays), [], None, [])

    def _new_arena(self) -> list[tuple[int, Array]]:
        memory = self.memory
        if not memory.places:
            return []
        arena = next(iter(memory.writers.values())).allocate((1, memory.floats))[0]
        arena = shared(arena)  # it is written again and again, so nothing may be cached for it
        return [(self._slots[value], place.view(arena)) for value, place in memory.places.items()]


class NanFinder:
    """Runs a program as it was written, and stops at the first node that makes a NaN."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        known: dict[Value, Array] = dict(zip(self.program.inputs, arrays, strict=True))
        uses = self.program.uses()
        with recording(None):
            for node in self.program.nodes:
                inputs = [known[value] for value in node.inputs]
                if not isinstance(node, Input):
                    try:
                        known.update(zip(node.outputs, node.compute(inputs), strict=True))
                    except WingradError as error:
                        raise blame(node, error) from None
                if any(uses[v] and np.isnan(on_host(known[v])).any() for v in node.outputs):
                    raise GraphError(_report(node, inputs))
                uses.subtract(node.inputs)
                for value in {value for value in node.inputs if not uses[value]}:
                    del known[value]
        return [private(known[value]) for value in self.program.outputs]


def _report(node: Node, inputs: list[Array]) -> str:
    if not isinstance(node, Operation):
        return f"the {node.kind} {node.origin} holds a NaN"
    ranges = ", ".join(
        f"{value.name!r} in [{float(array.min()):.4g}, {float(array.max()):.4g}]"
        for value, array in zip(node.inputs, map(on_host, inputs), strict=True)
        if array.size
    )
    return f"node {node.origin} made a NaN: {node.kind} of {ranges or 'nothing'}"


class Options(NamedTuple):
    """How a Session or a traced function runs its programs."""

    optimize: bool = True
    check_nan: bool = False

    def compile(self, program: Program) -> Executable | NanFinder:
        if self.check_nan:
            return NanFinder(program)
        with recording(None):
            return Executable(optimize(program) if self.optimize else program)
