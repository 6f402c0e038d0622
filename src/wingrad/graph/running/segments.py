"""Cutting a program where a size depends on data, so that each segment knows its sizes at entry.

A node that defines a fresh name runs alone, after the segment that makes its inputs. Every node
runs as early as it can, which gives the fewest segments.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from wingrad.core.dim import Sizes, SizesOfRun
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.storage import awake, private
from wingrad.errors import WingradError
from wingrad.graph.ir import Input, Node, Value
from wingrad.graph.program import Program, blame, copy_of
from wingrad.graph.running.executor import Executable


class _Part(NamedTuple):
    """A segment, or a node that defines sizes."""

    run: Callable[[Sequence[Array], Sizes], list[Array]]
    inputs: Sequence[Value]
    outputs: Sequence[Value]


class _Step(NamedTuple):
    """A part, with a slot of the run in place of each value."""

    run: Callable[[Sequence[Array], Sizes], list[Array]]
    inputs: list[int]
    outputs: list[int]
    dying: list[int]  # never the program's inputs, which the caller holds anyway


class Segments:
    """A program with such cuts, ready to run."""

    def __init__(self, program: Program) -> None:
        self.program, self.executables = program, list[Executable]()
        parts = [*self._cut()]
        values = [*program.inputs, *(value for part in parts for value in part.outputs)]
        slots = {value: slot for slot, value in enumerate(values)}
        self._blanks = [None] * (len(values) - len(program.inputs))
        self._outputs = [slots[value] for value in program.outputs]
        self._steps, read_later = list[_Step](), set(self._outputs)
        for part in reversed(parts):
            inputs, outputs = [slots[v] for v in part.inputs], [slots[v] for v in part.outputs]
            dying = {*inputs, *outputs} - read_later - {*range(len(program.inputs))}
            self._steps.insert(0, _Step(part.run, inputs, outputs, [*dying]))
            read_later.update(inputs)

    def __call__(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        """The outputs. Only a `SizesOfRun` comes to hold the numbers that the run finds."""
        sizes = sizes if isinstance(sizes, SizesOfRun) else SizesOfRun(sizes or {})
        slots: list[Any] = [*arrays, *self._blanks]
        with recording(None):
            for run, inputs, outputs, dying in self._steps:
                results = run([*map(slots.__getitem__, inputs)], sizes)
                for slot, result in zip(outputs, results, strict=True):
                    slots[slot] = result
                for slot in dying:
                    slots[slot] = None
        return [private(awake(slots[slot])) for slot in self._outputs]

    def _cut(self) -> Iterator[_Part]:
        turns, by_turn = _turns(self.program), defaultdict(list)
        for node, turn in turns.items():
            by_turn[turn].append(node)
        # The values that must leave their segment. Stable ones are made again where they are read.
        leaving = set(self.program.outputs)
        for node, turn in turns.items():
            leaving.update(v for v in node.inputs if node.defines or turns.get(v.node) != turn)
        read_alone = (value for node in turns if node.defines for value in node.inputs)
        derived = [v for v in (*read_alone, *self.program.outputs) if _is_derived(v.node)]
        for turn in sorted({0, *by_turn}):
            nodes = [node for node in by_turn[turn] if not node.defines]
            outputs = [value for node in nodes for value in node.outputs if value in leaving]
            if outputs := [*outputs, *dict.fromkeys(() if turn else derived)]:
                yield self._segment(nodes, outputs)
            for node in by_turn[turn]:
                if node.defines:
                    yield _Part(_alone(node), node.inputs, node.outputs)

    def _segment(self, own: Sequence[Node], outputs: Sequence[Value]) -> _Part:
        members = set(own)
        pending = [*outputs, *(value for node in own for value in node.inputs)]
        while pending:
            if _is_derived(node := pending.pop().node) and node not in members:
                members.add(node)
                pending += node.inputs
        ordered = [node for node in self.program.nodes if node in members]
        read = dict.fromkeys(v for node in ordered for v in node.inputs if v.node not in members)
        copies = {v: Input(v.node.origin, v.spec, _kind(v), v.node.is_stable).output for v in read}
        inputs = list(copies.values())
        nodes = [value.node for value in inputs]
        for node in ordered:
            nodes.append(copy_of(node, [copies[value] for value in node.inputs]))
            copies.update(zip(node.outputs, nodes[-1].outputs, strict=True))
        self.executables.append(Executable(Program(inputs, nodes, [copies[v] for v in outputs])))
        return _Part(self.executables[-1], list(read), outputs)


def _is_derived(node: Node) -> bool:
    """Whether it follows from weights and constants alone."""
    return node.is_stable and not isinstance(node, Input)


def _kind(value: Value) -> str:
    return value.node.kind if isinstance(value.node, Input) else "result"


def _turns(program: Program) -> dict[Node, int]:
    """For each node that a run computes, how many cuts must come before it."""
    turns: dict[Node, int] = {}
    ready: dict[Node | str, int] = {}  # the first turn in which a node's results or a name serve
    communicated = 0
    for node in program.nodes:
        if node.is_stable or isinstance(node, Input):
            continue
        needs: list[Node | str] = [*(value.node for value in node.inputs), *node.size_names]
        turn = max((ready.get(each, 0) for each in needs), default=0)
        if node.communicates:  # these keep their order
            turn = communicated = max(turn, communicated)
        turns[node], ready[node] = turn, turn + bool(node.defines)
        ready.update(dict.fromkeys(node.defines, turn + 1))
    return turns


def _alone(node: Node) -> Callable[[Sequence[Array], Sizes], list[Array]]:
    def run(arrays: Sequence[Array], sizes: Sizes) -> list[Array]:
        try:
            return node.compute([*map(awake, arrays)], sizes)
        except WingradError as error:
            raise blame(node, error) from None

    return run
