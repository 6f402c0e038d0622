"""Running a program. Each choice is made once, so a run is little more than its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from wingrad.core import observation
from wingrad.core.dim import Sizes
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.storage import private, shared
from wingrad.graph.ir import Input
from wingrad.graph.program import Program, extract
from wingrad.graph.running.memory import MemoryPlan
from wingrad.graph.running.stable import StableValues
from wingrad.graph.running.steps import Step, run, steps_of
from wingrad.graph.running.stretches import gather_by_device, stretches_of


class _Fixed:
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


class Executable:
    """A program that is ready to run, at any sizes and in any number of threads at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._fixed = lru_cache(16)(partial(_fix, program))

    def __call__(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        """The outputs, given the inputs and a number for each size that the program names."""
        names = tuple(pair for pair in (sizes or {}).items() if isinstance(pair[0], str))
        return self._fixed(names)(arrays)


def _fix(program: Program, names: tuple[tuple[str, int], ...]) -> _Fixed:
    if not names:
        return _Fixed(program)
    sizes = Sizes(names)
    inputs = {
        v: Input(v.node.origin, sizes.of(v.spec), v.node.kind, v.node.is_stable).output
        for v in program.inputs
    }
    return _Fixed(extract(inputs, program.outputs, sizes))
