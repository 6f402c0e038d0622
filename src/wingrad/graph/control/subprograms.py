"""The programs that branches and loops hold.

A traced function records its bodies again at every call. Equal recordings are one `Subprogram`,
which is compiled once. Those that differ only in sizes and constants are variants of one form. They
share their compiled code, and so can the programs around them.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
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
from wingrad.graph.running.generalizing import take_apart
from wingrad.graph.running.templates import Instance, Run, Templates
from wingrad.graph.tracing.guards import Guards

_numbers = count(1)
_subprograms: WeakValueDictionary[Hashable, Subprogram] = WeakValueDictionary()
_forms: WeakValueDictionary[Hashable, _Form] = WeakValueDictionary()


class _Form:
    def __init__(self) -> None:
        self.variants: WeakValueDictionary[int, Subprogram] = WeakValueDictionary()
        self.templates: dict[Options, Templates] = {}
        self.compiling = ForkSafeLock()


class Subprogram:
    """An attribute of a node. It equals the other variants of its form, which `key` tells apart.

    positions: for each input of the program, its place among the arguments. Not all are read.
    names: the sizes that the program does not define itself, for which the node has numbers.
    checks: questions about the sizes that depend on data, which raise an error or give the answer.
    weights: stands for those that it reads. Code that served others too could not keep them packed.
    """

    def __init__(
        self,
        program: Program,
        positions: Sequence[int],
        names: Sequence[str],
        checks: Mapping[Any, int],
        weights: Hashable,
    ) -> None:
        self.program, self.positions, self.names = program, positions, names
        self.key = next(_numbers)
        form = take_apart(program)[0], tuple(positions), tuple(names), weights
        self._form = _forms.setdefault(form, _Form())
        self._form.variants[self.key] = self
        defined = {name for node in program.nodes for name in node.defines}
        self._checks = Guards(checks, defined) if checks else None
        self._instances: dict[Options, Instance] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subprogram) and self._form is other._form

    def __hash__(self) -> int:
        return hash(self._form)

    def __repr__(self) -> str:
        return f"program{self.key}"

    def variant(self, key: int) -> Subprogram:
        """The recording that a run belongs to keeps it alive."""
        return self if key == self.key else self._form.variants[key]

    def compiled(self, options: Options) -> Run:
        """Made at the first run, so a branch that is never taken costs nothing and cannot fail."""
        run = self._runner(options)
        if run is None:
            with self._form.compiling.lock:
                if (run := self._runner(options)) is None:
                    templates = self._form.templates.setdefault(options, Templates(options))
                    source = partial(_copy, self.program.inputs, self.program.outputs, self.names)
                    self._instances[options], run = templates.instance(source, None)
        return partial(_checked, run, self._checks) if self._checks else run

    def _runner(self, options: Options) -> Run | None:
        instance = self._instances.get(options)
        return instance.runner() if instance else None

    def copy(self) -> Program:
        """The program, for passes to rewrite."""
        return _copy(self.program.inputs, self.program.outputs, self.names)

    def sizes(self, numbers: Sequence[Any]) -> Sizes:
        return Sizes(zip(self.names, numbers, strict=True))


def _checked(run: Run, checks: Guards, arrays: Sequence[Array], sizes: Sizes) -> list[Array]:
    checks.hold_for(sizes)
    return run(arrays, checks.watching(sizes))


def subprogram(
    arguments: Sequence[Value],
    outputs: Sequence[Value],
    checks: Mapping[Any, int],
    weights: Mapping[Value, Hashable],
) -> Subprogram:
    """What computes `outputs`."""
    nodes = ancestors(outputs)
    needed = set(nodes)
    positions = [at for at, value in enumerate(arguments) if value.node in needed]
    inputs = [arguments[at] for at in positions]
    nodes = [*(v.node for v in inputs), *(node for node in nodes if not isinstance(node, Input))]
    mentioned = dict.fromkeys(name for node in nodes for name in _names_of(node))
    checks = {q: answer for q, answer in checks.items() if mentioned.keys() >= set(names_in(q))}
    read = tuple(map(weights.get, inputs))
    identity = tuple(positions), _structure(nodes, outputs), read, *checks
    if (found := _subprograms.get(identity)) is not None:
        return found
    defined = {name for node in nodes for name in node.defines}
    names = [name for name in mentioned if name not in defined]
    found = Subprogram(_copy(inputs, outputs, names), positions, names, checks, read)
    return _subprograms.setdefault(identity, found)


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
            return node.output.spec
        return node.meaning, node.defines, *map(numbers.__getitem__, node.inputs)

    return tuple(map(describe, nodes)), tuple(numbers[value] for value in outputs)
