"""The memory plan: activations whose lives do not overlap share a place in one arena.

A run then touches the same few megabytes again and again, which stay in cache, and allocates
nothing. Only the results of kernels that can write where they are told are planned.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from wingrad.core.op import Array, Writer
from wingrad.core.spec import Shape
from wingrad.graph.ir import Operation, Value
from wingrad.graph.program import Program
from wingrad.ops.fused import CAT_IN_PLACE
from wingrad.ops.joining import SPLIT
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.slicing import SLICE

VIEWS = frozenset({EXPAND, PERMUTE, RESHAPE, SLICE, SPLIT})

_FLOAT_BYTES = 4
_ALIGNMENT = 16  # floats in a cache line


@dataclass(eq=False)
class Buffer:
    """A channels-last array that lives from one step to another."""

    shape: Shape
    first: int
    last: int
    offset: int = 0  # in floats

    @property
    def size(self) -> int:
        return -(-prod(self.shape) // _ALIGNMENT) * _ALIGNMENT


class Place(NamedTuple):
    buffer: Buffer
    channels: slice = slice(None)

    def view(self, arena: Array) -> Array:
        batch, channels, *size = shape = self.buffer.shape
        floats = arena[self.buffer.offset :][: prod(shape)].reshape(batch, *size, channels)
        return floats.transpose(0, -1, *range(1, len(shape) - 1))[:, self.channels]


class MemoryPlan:
    def __init__(self, program: Program) -> None:
        steps = [n for n in program.nodes if isinstance(n, Operation) and not n.is_stable]
        kernels, outputs = {node: node.plan().kernel for node in steps}, set(program.outputs)
        self.writers = {
            node.output: kernel
            for node, kernel in kernels.items()
            if isinstance(kernel, Writer) and node.output not in outputs
        }
        self.places: dict[Value, Place] = {}
        self.backing: dict[Value, Buffer] = {}  # for planned values and for views of them
        self._place_concatenations(steps)
        self._find_lives(steps, program.outputs)
        self._write_over_inputs(steps)
        self.floats = _assign_offsets(list(dict.fromkeys(self.backing.values())))
        self.activation_bytes = sum(
            prod(value.spec.shape) * value.spec.dtype.itemsize
            for node in steps
            if node.op not in VIEWS
            for value in node.outputs
        )

    @property
    def arena_bytes(self) -> int:
        return self.floats * _FLOAT_BYTES

    def _place_concatenations(self, steps: list[Operation]) -> None:
        """Put each piece where it belongs in the whole; the last first, as wholes may be pieces."""
        for step, node in reversed(list(enumerate(steps))):
            if node.op is CAT_IN_PLACE and node.output in self.writers:
                whole = Place(Buffer(node.output.spec.shape, step, step))
                whole = self.places.setdefault(node.output, whole)
                start = whole.channels.start or 0
                for piece in node.inputs:
                    end = start + piece.spec.shape[1]
                    if piece in self.writers:
                        self.places.setdefault(piece, Place(whole.buffer, slice(start, end)))
                    start = end

    def _find_lives(self, steps: list[Operation], outputs: list[Value]) -> None:
        for step, node in enumerate(steps):
            for value in node.inputs:
                if value in self.backing:
                    self.backing[value].last = max(self.backing[value].last, step)
            if node.output in self.writers:
                own = Place(Buffer(node.output.spec.shape, step, step))
                buffer = self.backing[node.output] = self.places.setdefault(node.output, own).buffer
                buffer.first = min(buffer.first, step)
            elif node.op in VIEWS and node.inputs[0] in self.backing:
                self.backing.update(dict.fromkeys(node.outputs, self.backing[node.inputs[0]]))
        for value in outputs:
            if value in self.backing:
                self.backing[value].last = len(steps)

    def _write_over_inputs(self, steps: list[Operation]) -> None:
        """Let a sum take the place of its residual, where nothing reads that again."""
        taken_over: dict[Buffer, Buffer] = {}

        def latest(buffer: Buffer) -> Buffer:
            return taken_over.get(buffer, buffer)

        for step, node in enumerate(steps):
            writer = self.writers.get(node.output)
            if writer is None or writer.may_overwrite is None:
                continue
            own, other = (
                self.places[node.output],
                self.places.get(node.inputs[writer.may_overwrite]),
            )
            if other is None or not own.channels == other.channels == slice(None):
                continue
            buffer = latest(other.buffer)
            readers = [
                v for v in node.inputs if v in self.backing and latest(self.backing[v]) is buffer
            ]
            if buffer.last == step and len(readers) == 1:
                buffer.last = own.buffer.last
                taken_over[own.buffer] = buffer
        self.backing = {value: latest(buffer) for value, buffer in self.backing.items()}
        self.places = {value: Place(latest(b), part) for value, (b, part) in self.places.items()}


class _Gaps:
    """The free stretches of an arena. All is free from `top` on."""

    def __init__(self) -> None:
        self.top = 0
        self._by_size: list[tuple[int, int]] = []  # (size, start)
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end

    def take(self, size: int) -> int:
        """The start of the smallest gap that is large enough."""
        position = bisect_left(self._by_size, (size, 0))
        if position == len(self._by_size):
            self.top += size
            return self.top - size
        start = self._by_size[position][1]
        self.release(start + size, self._remove(start))
        return start

    def release(self, start: int, end: int) -> None:
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        if end == self.top:
            self.top = start
        elif start < end:
            self._ends[start], self._starts[end] = end, start
            insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end


def _assign_offsets(buffers: list[Buffer]) -> int:
    """Give each buffer a gap that is free when its life begins. Returns the extent."""
    births = [(buffer.first, False, buffer) for buffer in buffers]
    deaths = [(buffer.last, True, buffer) for buffer in buffers]
    gaps = _Gaps()
    for _, is_death, buffer in sorted(births + deaths, key=lambda event: event[:2]):
        if is_death:
            gaps.release(buffer.offset, buffer.offset + buffer.size)
        else:
            buffer.offset = gaps.take(buffer.size)
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)
