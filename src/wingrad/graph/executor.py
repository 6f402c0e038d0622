"""Running a program. Each choice is made once, so a run is little more than its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.mode import recording
from wingrad.core.op import Array, Kernel
from wingrad.core.sharing import is_shared, mark_shared
from wingrad.errors import GraphError, WingradError
from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.memory import VIEWS, MemoryPlan
from wingrad.graph.passes import optimize
from wingrad.graph.program import Program, blame
from wingrad.graph.stable import StableValues


class _Step(NamedTuple):
    """A node, with its values as positions in the list that a run fills."""

    kernel: Kernel
    inputs: list[int]
    output: int | slice | None  # None where the kernel writes into its first input
    dying: list[int]


class Executable:
    """A program that is ready to run, in any number of threads at once."""

    def __init__(self, program: Program) -> None:
        self.program, self.memory = program, MemoryPlan(program)
        values = [*program.inputs, *(value for node in program.nodes for value in node.outputs)]
        self._slots = {value: slot for slot, value in enumerate(dict.fromkeys(values))}
        self._stable = StableValues(program, list(self._slots))
        self._changing = [i for i, value in enumerate(program.inputs) if not value.node.is_stable]
        self._nodes = [n for n in program.nodes if isinstance(n, Operation) and not n.is_stable]
        self._outputs = [self._slots[value] for value in program.outputs]
        self._steps = self._compile()
        self._idle_arenas: list[list[tuple[int, Array]]] = []

    def _compile(self) -> list[_Step]:
        steps, read_later = [], set(self.program.outputs)
        for node in reversed(self._nodes):
            dying = [self._slots[v] for v in {*node.inputs, *node.outputs} if v not in read_later]
            read_later.update(node.inputs)
            inputs, first = [self._slots[value] for value in node.inputs], self._slots[node.output]
            if writer := self.memory.writers.get(node.output):
                steps.append(_Step(writer.write, [first, *inputs], None, dying))
                continue
            specs, kernel = node.plan()
            kernel = kernel or partial(node.op.reference, **node.attrs)
            reads_arena = node.op not in VIEWS and any(
                v in self.memory.backing for v in node.inputs
            )
            if isinstance(specs, list):
                kernel = partial(_call_for_several, kernel, reads_arena)
                steps.append(_Step(kernel, inputs, slice(first, first + len(specs)), dying))
            else:
                if reads_arena or not specs.shape:
                    kernel = partial(_call_for_one, kernel, reads_arena)
                steps.append(_Step(kernel, inputs, first, dying))
        return steps[::-1]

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
                    pairs = zip(self._nodes, self._steps, strict=True)
                    version.bound[id(arena)] = [self._bind(*pair, slots) for pair in pairs]
                self._run(version.bound[id(arena)], slots)
                return [_private(slots[slot]) for slot in self._outputs]
            finally:
                self._idle_arenas.append(arena)

    def _bind(self, node: Operation, step: _Step, slots: list[Any]) -> _Step:
        """A step that meets the same arrays in every run can take them now."""
        writers = self.memory.writers
        if node.output not in writers or not all(
            v in writers or v.node.is_stable for v in node.inputs
        ):
            return step
        arrays, bind = [slots[slot] for slot in step.inputs], writers[node.output].bind
        return _Step(bind(*arrays) if bind else partial(step.kernel, *arrays), [], None, [])

    def _run(self, steps: list[_Step], slots: list[Any]) -> None:
        read, step = slots.__getitem__, None
        try:
            for step in steps:
                kernel, inputs, output, dying = step
                if output is None:
                    kernel(*map(read, inputs))
                else:
                    slots[output] = kernel(*map(read, inputs))
                for slot in dying:
                    slots[slot] = None
        except WingradError as error:
            assert step is not None
            raise blame(self._nodes[steps.index(step)], error) from None

    def _new_arena(self) -> list[tuple[int, Array]]:
        memory = self.memory
        if not memory.places:
            return []
        arena = next(iter(memory.writers.values())).allocate((1, memory.floats))[0]
        mark_shared(arena)  # it is written again and again, so nothing may be cached for it
        return [(self._slots[value], place.view(arena)) for value, place in memory.places.items()]


def _private(array: Array) -> Array:
    """`array`, or a copy if it lies in an arena or in another library's memory."""
    return array.copy(order="K") if is_shared(array) else array


def _call_for_one(kernel: Kernel, reads_arena: bool, *arrays: Array) -> Array:
    # NumPy returns scalars in place of arrays without dimensions. And any kernel may return a view
    # of an input, which would outlive the time that the plan has given it.
    result = np.asarray(kernel(*arrays))
    return _private(result) if reads_arena else result


def _call_for_several(kernel: Kernel, reads_arena: bool, *arrays: Array) -> list[Array]:
    results = list(map(np.asarray, kernel(*arrays)))
    return list(map(_private, results)) if reads_arena else results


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
                if any(uses[v] and np.isnan(known[v]).any() for v in node.outputs):
                    raise GraphError(_report(node, inputs))
                uses.subtract(node.inputs)
                for value in {value for value in node.inputs if not uses[value]}:
                    del known[value]
        return [_private(known[value]) for value in self.program.outputs]


def _report(node: Node, inputs: list[Array]) -> str:
    if not isinstance(node, Operation):
        return f"the {node.kind} {node.origin} holds a NaN"
    ranges = ", ".join(
        f"{value.name!r} in [{float(array.min()):.4g}, {float(array.max()):.4g}]"
        for value, array in zip(node.inputs, inputs, strict=True)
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
