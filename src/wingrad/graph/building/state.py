"""State in an explicit graph: variables, and the tensors of layers, optimisers and generators.

State stays in real tensors, which a run reads at its start and writes at its end. A write is an
`Update`, tied to the result of the call that made it: batch-norm statistics move when that layer's
output is computed, and weights when the optimiser's step is fetched. A read sees the latest update
that was built before it and takes place in the same run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextlib import nullcontext
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn
from weakref import ref

import numpy as np

from wingrad.core.locks import ForkSafeLock
from wingrad.core.mode import Recorder, Symbol, recording
from wingrad.core.op import Array, Op
from wingrad.core.outdated import Outdated, thawed
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.building.builder import (
    Builder,
    Numbers,
    read_numbers,
    same_objects,
    users_line,
    value_of,
)
from wingrad.graph.ir import Constant, Input, Node, Operation, Value
from wingrad.graph.nested import flatten
from wingrad.graph.program import Program, extract
from wingrad.graph.running.executor import Executable
from wingrad.ops.writes import store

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
    repeats_python, keeps_tape = False, True

    def __init__(self) -> None:
        super().__init__(self)
        self.numbers: dict[Value, Numbers] = {}  # inputs that Python supplies at each run
        self.placeholders: dict[int, tuple[Tensor, Value]] = {}  # by id; each may be written to
        self._twins: dict[int, Tensor] = {}  # by the id of the real tensor
        self.reads: dict[Value, Tensor] = {}
        self._updates: defaultdict[Node, list[Update]] = defaultdict(list)
        self._targets: dict[int, Tensor] = {}  # by the id of the twin
        self._written: list[dict[int, Tensor]] = []  # the twins written in each open call
        self._structures: dict[Structure, Sequence[Any] | None] = {}  # None while being built
        self._is_resetting = False
        self.revision = 0  # counts the updates, since a new one may belong to an old node
        self.turns = ForkSafeLock()  # of the runs that change state

    @property
    def is_in_call(self) -> bool:
        return bool(self._written)

    def add(self, node: Node) -> list[Tensor]:
        self.register(node)
        return [wrap(value, value.spec) for value in node.outputs]

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        return self.add(Operation(self.origin(op.name), op, list(map(value_of, inputs)), attrs))

    def constant(self, tensor: Tensor) -> Tensor:
        return self.add(Constant(self.origin("constant"), tensor._data))[0]

    def live_numbers(self, tensor: Tensor, read: Numbers) -> Tensor:
        node = Input(self.origin("settings"), tensor._spec, "settings")
        self.numbers[node.output] = read
        return self.add(node)[0]

    def reopened(self, value: Value) -> Recorder:
        return self

    def read(self, value: Value) -> NoReturn:
        file, line = users_line()
        raise GraphError(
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

    def twin(self, tensor: Tensor) -> Tensor:
        if isinstance(data := thawed(tensor._data), Symbol):
            if isinstance(data, Value) and data.owner is not self:
                data.recorder()  # a traced function's placeholder has a message of its own
                raise GraphError(f"the tensor {data.node.origin} belongs to another graph")
            return tensor
        if id(tensor) not in self._twins:
            twin = self._twins[id(tensor)] = wrap(self._read(tensor), tensor._spec)
            twin._requires_grad, twin._strides = tensor._requires_grad, tensor._strides
            if type(tensor._data) is Outdated:
                twin._data = Outdated(twin._data)
            self._targets[id(twin)] = tensor
        return self._twins[id(tensor)]

    def has_twin(self, tensor: Tensor) -> bool:
        return id(tensor) in self._twins

    def weight_key(self, value: Value) -> Hashable:
        return id(self.reads[value]) if value in self.reads else None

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

    def require_writable(self, base: Tensor) -> None:
        target = self._targets.get(id(base))
        if target is not None and target.name and not self.is_in_call:  # only a Variable has one
            raise GraphError(
                f"a write to a view of the variable {target.name!r} gives nothing that a run could "
                "fetch; use assign, assign_add or assign_sub"
            )

    def changed(self, twin: Tensor) -> None:
        target = self._targets.get(id(twin))
        if target is None or self._is_resetting:
            return
        if self._written:
            self._written[-1][id(twin)] = twin
        elif self.reads.get(twin._data) is not target:
            # Outside a layer or a step, such as in initialisation, a write means "now".
            written = twin._snapshot()
            self._reset(twin)
            values = self.initial_value(written)
            with recording(None):
                if target._spec == values._spec:
                    store(target, values._data)
                else:  # it was moved or cast
                    target.data = values
            if twin._spec != target._spec:
                self._reset(twin)

    def _reset(self, twin: Tensor) -> Value:
        target = self._targets[id(twin)]
        value = self._read(target)
        if twin._spec != target._spec or (twin._alias and twin._alias.cell.owner is not ref(twin)):
            twin._data, twin._alias = value, None  # it has been given other memory
        twin._spec, twin._edge, twin._requires_grad = target._spec, None, target._requires_grad
        self._set(twin, value)
        return value

    def _set(self, twin: Tensor, value: Value) -> None:
        """Point a twin and its views at `value`. That is no write of the user's."""
        self._is_resetting = True
        try:
            store(twin, value)
        finally:
            self._is_resetting = False

    def call(self, function: Callable[[], Any], layer: Any = None) -> Any:
        self._written.append({})
        try:
            with nullcontext() if layer is None else self.scope(layer):
                self._scope()  # which gives the layer's weights their names
                result: Any = function()
        finally:
            twins = self._written.pop().values()
            writes = [(twin, twin._snapshot(), self._reset(twin)) for twin in twins]
        if not self.is_in_call:
            self._structures |= {r: r() for r, found in self._structures.items() if found is None}
        if not writes:
            return result
        if result is None and self._written:
            for twin, new, _ in writes:  # they belong to the call around this one
                self._set(twin, new._data)
                self.changed(twin)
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
        _require_apart([update.target for update in latest.values()])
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
        return tensor._array() if isinstance(tensor._data, Symbol) else tensor._stored()

    def program(
        self,
        inputs: dict[Value, Value],
        fetches: Sequence[Value],
        needs: Needs,
        sizes: dict[str, int] | None,
    ) -> Program:
        """Its results are the fetches, then the new content of each target in `needs.updates`."""
        results = [*fetches, *(update.value for update in needs.updates)]
        program = extract(inputs, [*results, *needs.updated], sizes, needs.aliases)
        del program.outputs[len(results) :]
        return program

    def initial_value(self, tensor: Tensor) -> Tensor:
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
            with recording(None):
                store(update.target, content)
        return wrap(result, tensor._spec)


def _require_apart(targets: Sequence[Tensor]) -> None:
    """Each update is computed from the old values, so the second would undo the first."""
    cells = [each._alias.cell for each in targets if each._alias]
    if len(set(cells)) < len(cells):
        raise GraphError(
            "a run cannot update two tensors that share memory; tie weights by using one "
            "Parameter in both places, or take the step in wg.function"
        )
