"""Running a program that has nodes on a GPU. Each size gets CUDA graphs of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from wingrad.core import observation
from wingrad.core.device import CPU
from wingrad.core.dim import Sizes, names_in
from wingrad.core.op import Array
from wingrad.core.storage import private
from wingrad.graph.ir import Input
from wingrad.graph.program import Program, extract
from wingrad.graph.running.replays import gathered_by_device, parts_of
from wingrad.graph.running.stable import StableValues
from wingrad.graph.running.steps import run, steps_of

_MOST_SIZES = 16


def uses_gpu(program: Program) -> bool:
    values = (*program.inputs, *(value for node in program.nodes for value in node.outputs))
    return any(value.spec.device != CPU for value in values)


class GpuExecutable:
    def __init__(self, program: Program) -> None:
        shapes = tuple(value.spec.shape for value in program.inputs)
        named = [*names_in(shapes), *(name for node in program.nodes for name in node.size_names)]
        self._names = tuple(dict.fromkeys(named))
        self._at_sizes = lru_cache(_MOST_SIZES)(partial(_AtSizes, program))

    def __call__(self, arrays: Sequence[Array], sizes: Sizes | None) -> list[Array]:
        numbers = tuple((name, sizes[name]) for name in self._names) if sizes else ()
        return self._at_sizes(numbers)(arrays)


class _AtSizes:
    def __init__(self, program: Program, numbers: tuple[tuple[str, int], ...]) -> None:
        if sizes := Sizes(numbers):
            inputs = {
                v: Input(v.node.origin, sizes.of(v.spec), v.node.kind, v.node.is_stable).output
                for v in program.inputs
            }
            program = extract(inputs, program.outputs, sizes)
        program = gathered_by_device(program)
        values = [*program.inputs, *(value for node in program.nodes for value in node.outputs)]
        self._slots = {value: slot for slot, value in enumerate(dict.fromkeys(values))}
        self._stable = StableValues(program)
        read = [v for node in program.nodes if not node.is_stable for v in node.inputs]
        self._read = [value for value in (*read, *program.outputs) if value.node.is_stable]
        self._changing = [i for i, value in enumerate(program.inputs) if not value.node.is_stable]
        self._outputs = [self._slots[value] for value in program.outputs]
        self._steps = steps_of(program, self._slots)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        version = self._stable.version_for(arrays)
        if None not in version.bound:
            known = version.arrays(self._read)
            stable = [known.get(value) for value in self._slots]
            version.bound[None] = stable, [*parts_of(self._steps, self._slots, stable)]
        stable, parts = version.bound[None]
        slots: list[Any] = stable.copy()
        for position in self._changing:
            slots[position] = arrays[position]
        if (observer := observation.observer) is not None:
            run(self._steps, slots, observer)  # a CUDA graph's nodes cannot be timed
        else:
            for part in parts:
                part(slots)
        return [private(slots[slot]) for slot in self._outputs]
