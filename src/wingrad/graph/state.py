"""State in an explicit graph: variables, and the tensors of layers, optimisers and generators.

State stays in real tensors, which a run reads at its start and writes at its end. A write is an
`Update`, tied to the result of the call that made it: batch-norm statistics move when that layer's
output is computed, and weights when the optimiser's step is fetched. A read sees the latest update
that was built before it and takes place in the same run.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.builder import Builder, read_numbers, same_objects, users_line, value_of
from wingrad.graph.executor import Executable
from wingrad.graph.ir import Constant, Input, Node, Value
from wingrad.graph.nested import flatten
from wingrad.graph.program import Program, extract

Structure = Callable[[], Sequence[Any]]


class Update(NamedTuple):
    target: Tensor
    value: Value
    next_read: Value  # the first read of the target that was built after the update


class Needs(NamedTuple):
    """What it takes to compute some values."""

    inputs: list[Value]
    updates: list[Update]  # the last one of each target
    aliases: dict[Value, Value]  # reads that see an update
    updated: list[Value]  # the values of all the updates


class Action(Constant):
    """Stands for a call that returns nothing. It is fetched for its updates, and gives None."""

    kind = "update"


class GraphBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[Value, Tensor] = {}
        self._updates: defaultdict[Node, list[Update]] = defaultdict(list)
        self._targets: dict[int, Tensor] = {}  # by the id of the twin
        self._written: list[dict[int, Tensor]] = []  # the twins written in each open call
        self._structures: dict[Structure, Sequence[Any] | None] = {}  # None while being built
        self.revision = 0  # counts the updates, since a new one may belong to an old node
        self.lock = threading.Lock()  # held by a run that changes state

    @property
    def is_in_call(self) -> bool:
        return bool(self._written)

    def why_unreadable(self, value: Value) -> str:
        file, line = users_line()
        return (
            f"{file}:{line} needs the values of {value.name!r}, which has none until the graph "
            "runs; fetch it with Session.run, or choose between tensors with wg.where"
        )

    def tensor_named(self, name: str) -> Tensor:
        node_name, _, index = name.rpartition(":")
        if name in self.nodes or not (index.isdecimal() and node_name in self.nodes):
            node_name, index = name, "0"
        outputs = self.nodes[node_name].outputs if node_name in self.nodes else ()
        if int(index) >= len(outputs):
            close = "".join(f"; is it {n!r}?" for n in get_close_matches(name, self.nodes, 1))
            raise GraphError(f"the graph has no tensor named {name!r}{close}")
        value = outputs[int(index)]
        return self.reads[value] if value in self.reads else wrap(value, value.spec)

    def whole(self) -> Program:
        """All the nodes, but for reads that nothing uses. The results are what no node reads."""
        used = {value for node in self.nodes.values() for value in node.inputs}
        first_reads = {id(tensor): value for value, tensor in reversed(self.reads.items())}
        stale = self.reads.keys() - first_reads.values() - used
        nodes = [node for node in self.nodes.values() if node.output not in stale]
        nodes.sort(key=lambda node: node.number)
        inputs = [node.output for node in nodes if isinstance(node, Input)]
        return Program(inputs, nodes, [v for node in nodes for v in node.outputs if v not in used])

    def capture(self, tensor: Tensor) -> Tensor:
        twin = wrap(self._read(tensor), tensor._spec)
        twin._requires_grad = tensor._requires_grad
        self._targets[id(twin)] = tensor
        return twin

    def _read(self, tensor: Tensor) -> Value:
        node = Input(self.name_for(tensor), tensor._spec, "variable")
        self.add(node)
        self.reads[node.output] = tensor
        return node.output

    def name_layers(self, root: Any, path: str) -> None:
        # An optimiser may have met a layer's weights before the layer is first called.
        unnamed = [p for p in root.parameters() if self.has_twin(p) and id(p) not in self._paths]
        super().name_layers(root, path)
        for parameter in unnamed:
            self.rename(value_of(self.twin(parameter)).node, self.name_for(parameter))

    def depend_on(self, read: Structure) -> None:
        self._structures[read] = None

    def check_optimizers(self, needs: Needs) -> None:
        """Raise if the run takes a step that is no longer the one that was built."""
        if self.numbers.keys().isdisjoint(needs.inputs):
            return
        for read, expected in self._structures.items():
            if expected is not None and not same_objects(read(), expected):
                raise GraphError(
                    "an optimiser's parameters, state or kind of step changed after its step was "
                    "added to the graph; call minimize() or step() again, and fetch that"
                )

    def wrote(self, twin: Tensor) -> None:
        target = self._targets.get(id(twin))
        if target is not None and self._written:
            self._written[-1][id(twin)] = twin
        elif target is not None:
            # Outside a layer or a step, such as in initialisation, a write means "now".
            written = twin._snapshot()
            self._reset(twin)
            target._data = self.initial_value(written)
            if target._spec != written._spec:  # it was moved or cast
                target._spec = written._spec
                self._reset(twin)

    def _reset(self, twin: Tensor) -> Value:
        target = self._targets[id(twin)]
        twin._data, twin._spec, twin._edge = self._read(target), target._spec, None
        twin._requires_grad = target._requires_grad
        return value_of(twin)

    def call(self, function: Callable[[], Any], layer: Any = None) -> Any:
        self._written.append({})
        try:
            result: Any = super().call(function, layer)
        finally:
            twins = self._written.pop().values()
            writes = [(twin, twin._snapshot(), self._reset(twin)) for twin in twins]
        if not self.is_in_call:
            self._structures |= {r: r() for r, found in self._structures.items() if found is None}
        if not writes:
            return result
        if result is None and self._written:
            for twin, new, _ in writes:  # they belong to the call around this one
                twin._data = new._data
                self.wrote(twin)
            return None
        if result is None:
            (result,) = self.add(Action(self.origin("update"), np.zeros((), bool)))
        updates = [Update(self._targets[id(t)], value_of(new), read) for t, new, read in writes]
        anchors = [self.twin(leaf) for leaf in flatten(result)[0] if isinstance(leaf, Tensor)]
        if not anchors:
            raise GraphError(
                f"{type(layer).__name__} changes its state but returns no tensor that a run could "
                "fetch; return one, or None"
            )
        self.revision += 1
        for anchor in anchors:
            self._updates[value_of(anchor).node] += updates
        return result

    def needs(self, fetches: Iterable[Value], fed: Container[Value]) -> Needs:
        found: set[Node] = set()
        active: dict[Value, Update] = {}
        pending = list(fetches)
        while pending:
            value = pending.pop()
            if value not in fed and value.node not in found:
                found.add(value.node)
                pending += value.node.inputs
                for update in self._updates.get(value.node, ()):
                    active[update.next_read] = update
                    pending.append(update.value)

        inputs, aliases, latest = [], {}, dict[int, Update]()
        sources = {node.output for node in found if isinstance(node, Input)}
        for value in sorted(sources | active.keys(), key=lambda value: value.node.number):
            target = id(self.reads.get(value))
            if value in active:
                latest[target] = active[value]
            if value in sources and target in latest:
                aliases[value] = latest[target].value
            elif value in sources:
                inputs.append(value)
        return Needs(inputs, list(latest.values()), aliases, [u.value for u in active.values()])

    def supply(self, value: Value) -> Array:
        """The present content of an input that is no placeholder."""
        if value in self.numbers:
            return read_numbers(self.numbers[value])
        tensor = self.reads[value]
        if tensor._spec != value.spec:
            raise GraphError(
                f"the variable {value.node.origin} was a {value.spec} when the graph was built, "
                f"and is now a {tensor._spec}; build the graph again"
            )
        return tensor._data  # type: ignore[no-any-return]

    def program(
        self,
        inputs: dict[Value, Value],
        fetches: Sequence[Value],
        needs: Needs,
        sizes: dict[str, int],
    ) -> Program:
        """Its results are the fetches, then the new content of each target in `needs.updates`."""
        results = [*fetches, *(update.value for update in needs.updates)]
        program = extract(inputs, [*results, *needs.updated], sizes, needs.aliases)
        del program.outputs[len(results) :]
        return program

    def initial_value(self, tensor: Tensor) -> Array:
        """Compute a tensor now, with the updates that go with it, such as to a generator."""
        value = value_of(self.twin(tensor))
        needs = self.needs([value], ())
        for source in needs.inputs:
            if source.node.kind == "placeholder":
                file, line = users_line()
                raise GraphError(
                    f"{file}:{line} sets a tensor now, from the placeholder {source.node.origin}, "
                    "which has no values yet; to change state in a run, fetch Variable.assign() "
                    "or optimizer.minimize()"
                )
        inputs = {v: Input(v.node.origin, v.spec, v.node.kind).output for v in needs.inputs}
        run = Executable(self.program(inputs, [value], needs, {}))
        result, *contents = run(list(map(self.supply, needs.inputs)))
        for update, content in zip(needs.updates, contents, strict=True):
            update.target._data = content
        return result
