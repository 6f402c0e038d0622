"""The programs that branches and loops hold. Equal ones are one object, and are compiled once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from wingrad.core.dim import Sizes, names_in
from wingrad.core.locks import ForkSafeLock
from wingrad.core.op import Array
from wingrad.graph.ir import Constant, Input, Node, Operation, Value, ancestors
from wingrad.graph.program import Program, extract
from wingrad.graph.running.compiling import Options
from wingrad.graph.tracing.guards import Guards

Run = Callable[[Sequence[Array], Sizes], list[Array]]

_numbers = count(1)
_known: WeakValueDictionary[Hashable, Subprogram] = WeakValueDictionary()


class Subprogram:
    """An attribute of a node, which gives it arguments and numbers for its sizes.

    positions: for each input of the program, its place among the arguments. Not all are read.
    names: the sizes that the program does not define itself, in the order of those numbers.
    checks: questions about the sizes that depend on data, which raise an error or give the answer.
    """

    def __init__(
        self,
        program: Program,
        positions: Sequence[int],
        names: Sequence[str],
        checks: Mapping[Any, int],
    ) -> None:
        self.program, self.positions, self.names = program, positions, names
        defined = {name for node in program.nodes for name in node.defines}
        self._checks = Guards(checks, defined) if checks else None
        self._number, self._compiling = next(_numbers), ForkSafeLock()
        self._compiled: dict[Options, Run] = {}

    def __repr__(self) -> str:
        return f"program{self._number}"

    def compiled(self, options: Options) -> Run:
        """Made at the first run, so a branch that is never taken costs nothing and cannot fail."""
        if options not in self._compiled:
            with self._compiling.lock:
                if options not in self._compiled:
                    run = options.compile(self.copy())
                    checks = self._checks
                    self._compiled[options] = partial(_checked, run, checks) if checks else run
        return self._compiled[options]

    def copy(self) -> Program:
        """The program, for passes to rewrite."""
        return _copy(self.program.inputs, self.program.outputs, self.names)

    def sizes(self, numbers: Sequence[Any]) -> Sizes:
        return Sizes(zip(self.names, numbers, strict=True))


def _checked(run: Run, checks: Guards, arrays: Sequence[Array], sizes: Sizes) -> list[Array]:
    checks.hold_for(sizes)
    return run(arrays, checks.watching(sizes))


def subprogram(
    arguments: Sequence[Value], outputs: Sequence[Value], checks: Mapping[Any, int]
) -> Subprogram:
    """What computes `outputs`."""
    nodes = ancestors(outputs)
    needed = set(nodes)
    positions = [at for at, value in enumerate(arguments) if value.node in needed]
    inputs = [arguments[at] for at in positions]
    nodes = [*(v.node for v in inputs), *(node for node in nodes if not isinstance(node, Input))]
    mentioned = dict.fromkeys(name for node in nodes for name in _names_of(node))
    checks = {q: answer for q, answer in checks.items() if mentioned.keys() >= set(names_in(q))}
    key = tuple(positions), _structure(nodes, outputs), *checks
    if (found := _known.get(key)) is not None:
        return found
    defined = {name for node in nodes for name in node.defines}
    names = [name for name in mentioned if name not in defined]
    found = Subprogram(_copy(inputs, outputs, names), positions, names, checks)
    return _known.setdefault(key, found)


def _copy(inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[str]) -> Program:
    copies = {v: Input(v.node.origin, v.spec, v.node.kind, v.node.is_stable).output for v in inputs}
    return extract(copies, outputs, bound=names)


def _names_of(node: Node) -> Sequence[str]:
    return [*names_in(node.output.spec.shape)] if isinstance(node, Input) else node.size_names


def _structure(nodes: Sequence[Node], outputs: Sequence[Value]) -> Hashable:
    """Equal for two recordings of one computation."""
    numbers = {v: at for at, v in enumerate(value for node in nodes for value in node.outputs)}

    def describe(node: Node) -> Hashable:
        if isinstance(node, Constant):
            return id(node.array)  # equal small ones are one array, which the program keeps alive
        if not isinstance(node, Operation):
            return node.output.spec, node.is_stable
        return node.meaning, node.defines, *map(numbers.__getitem__, node.inputs)

    return tuple(map(describe, nodes)), tuple(numbers[value] for value in outputs)
