"""A trace: one recorded call of a function, and how to repeat it on other tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from wingrad.core.mode import Symbol, grad_mode, recording
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.builder import read_numbers, same_objects, value_of
from wingrad.graph.bytecode import code_that_runs
from wingrad.graph.derivative import Derivative, differentiable
from wingrad.graph.executor import Options
from wingrad.graph.guard import Guard, Store
from wingrad.graph.ir import Input, Value
from wingrad.graph.late_updates import LateUpdates
from wingrad.graph.nested import flatten, unflatten
from wingrad.graph.program import Program, extract
from wingrad.graph.snapshot import Snapshot
from wingrad.graph.tracer import Tracer


class Stale(Exception):  # noqa: N818
    """A trace does not hold for the present call. The message says what has changed."""


def _traits(tensor: Tensor) -> tuple[Any, ...]:
    """What a trace takes for granted about a tensor."""
    hooks = tensor._hooks and tuple(tensor._hooks)
    return tensor._spec, tensor._requires_grad, tensor._edge is None, hooks


class Trace:
    """`call(tracer)` runs the function on its twins of `arguments`. `roots` reach its state."""

    def __init__(
        self,
        call: Callable[[Tracer], Any],
        arguments: Sequence[Tensor],
        roots: Sequence[object],
        options: Options,
    ) -> None:
        self.tracer, self._options = Tracer(), options
        self.side_effect: str | None = None  # why the trace can serve no other call
        before = Snapshot(roots)
        try:
            with recording(self.tracer):
                try:
                    with code_that_runs() if before.has_doubtful_methods else nullcontext() as ran:
                        result = call(self.tracer)
                finally:
                    self.guard = Guard(before, Snapshot(roots, ran), self._is_traced)
                self._collect(result)
                made = [x for x in self._leaves if id(x) not in before.seen]
        except BaseException:
            self.guard.undo_stores()
            raise
        finally:
            self.tracer.is_open = False
        self._remember(arguments)
        self.side_effect = self.side_effect or self.tracer.side_effect or self.guard.side_effect
        for leaf in made:
            if not isinstance(leaf, Hashable):  # so the caller can change it
                self.side_effect = f"it returns a new {type(leaf).__name__}"

    def _is_traced(self, leaf: object) -> bool:
        data = leaf._data if isinstance(leaf, Tensor) else None
        return isinstance(data, Value) and data.builder is self.tracer

    def _collect(self, result: Any) -> None:
        """List the results: what is returned or stored, then what is written, then gradients."""
        stored = [store.slot.value for store in self.guard.stores]
        self._leaves, self._structure = flatten((result, stored))
        self._returned = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, Tensor)]
        returned = [self.tracer.twin(self._leaves[i]).clone() for i in self._returned]
        sources = list(enumerate(self.tracer.sources))
        self._written = [i for i, source in sources if source.is_written]
        grads = {i: source.leaf._grad for i, source in sources if source.writes_grad}
        self._cleared_grads = [i for i, grad in grads.items() if grad is None]
        self._written_grads = [i for i, grad in grads.items() if grad is not None]
        for index in self._written_grads:
            if (source := sources[index][1]).twin is not source.leaf:
                raise GraphError(
                    f"backward() inside a traced function cannot go on past {source.value.name!r}, "
                    "which was computed outside it; detach that, or call backward() outside"
                )
        written = [sources[i][1].twin for i in self._written]
        new_grads = [self.tracer.twin(grad) for grad in grads.values() if grad is not None]
        self.results = [*returned, *written, *new_grads]
        self.outputs = list(map(value_of, self.results))
        self.changes_state = bool(self._written or grads or self.guard.stores)

    def _remember(self, arguments: Sequence[Tensor]) -> None:
        """Note what must be the same at a later call, and where its inputs come from."""
        sources = self.tracer.sources
        self._held = [source.tensor for source in sources if source.tensor is not None]
        self._traits = list(map(_traits, [*arguments, *self._held]))
        self._switched = [  # by a call of `requires_grad_`
            (position, leaf._requires_grad)
            for position, real in enumerate([*arguments, *self._held])
            if (leaf := sources[position].leaf)._edge is None
            and leaf._requires_grad != real._requires_grad
        ]
        self._checks = [(read, list(read())) for read in self.tracer.checks]
        self._grad_reads = {i: s.grad is not None for i, s in enumerate(sources) if s.reads_grad}
        first: dict[Value, int] = {}
        pairs = [(i, first.setdefault(source.value, i)) for i, source in enumerate(sources)]
        self._read, self._one_array = list(first.values()), [(i, j) for i, j in pairs if i != j]
        grads = [source.grad for source in sources if source.grad]
        self.inputs = [*first, *grads, *self.tracer.numbers]
        unsteady = {sources[i].value for i in [*range(len(arguments)), *self._written]}

        # A tensor that was found where the function stores a new one comes from there each time.
        self._carried: list[tuple[int, Store, int]] = []
        positions = {id(source.tensor): i for i, source in enumerate(sources)}
        for store in self.guard.stores:
            for index, leaf in enumerate(flatten(store.before)[0]):
                if isinstance(leaf, Tensor) and id(leaf) in positions:
                    position = positions[id(leaf)]
                    if sources[position].value in unsteady or self.guard.watches(leaf):
                        self.side_effect = "a tensor that is replaced is also used elsewhere"
                    self._carried.append((position, store, index))
                    unsteady.add(sources[position].value)
        self._stable = first.keys() - unsteady
        # A write to an argument may be refused, and must then find all as it was.
        can_wait = not self._options.check_nan and all(i >= len(arguments) for i in self._written)
        self._late = LateUpdates(self.outputs, {i: sources[i] for i in self._written if can_wait})
        self._dropped_grads = {*self._written_grads, *self._cleared_grads} - self._grad_reads.keys()
        self._dropped_grads &= {*self._late.parameters}
        self._held_ids = set(map(id, self._held))
        self._written_ids = {id(sources[i].tensor) for i in self._written}

    def program(self, outputs: Sequence[Value]) -> Program:
        copies = {
            value: Input(value.node.origin, value.spec, value.node.kind, value in self._stable)
            for value in self.inputs
        }
        return extract({value: node.output for value, node in copies.items()}, outputs)

    @cached_property
    def _forward(self) -> Callable[[Sequence[Array]], list[Array]]:
        outputs = self.outputs if self._derivative else self._late.needs
        return self._options.compile(self.program(outputs))

    @cached_property
    def _derivative(self) -> Derivative | None:
        live = differentiable(self.results)
        if not live:
            return None
        return Derivative(self.tracer, self.results, live, self.program, self._options)

    def run_first(self, arguments: Sequence[Tensor]) -> Any:
        """The call that was traced."""
        try:
            return self._run([*arguments, *self._held], len(arguments))
        except BaseException:
            self.guard.undo_stores()
            raise

    def run_again(self, arguments: Sequence[Tensor]) -> Any:
        """Another call. Raises `Stale`, before it has done anything, if the trace does not hold."""
        if reason := self.guard.broken_by():
            raise Stale(reason)
        for read, expected in self._checks:
            if not same_objects(read(), expected):
                raise Stale("an optimiser's parameters, state or options changed")
        tensors = [*arguments, *self._held]
        for position, store, index in self._carried:
            tensors[position] = store.held()[0][index]
        if list(map(_traits, tensors)) != self._traits:
            raise Stale("a tensor's shape, dtype, requires_grad or hooks changed")
        if any((tensors[i]._grad is None) is had for i, had in self._grad_reads.items()):
            raise Stale("a .grad appeared or was cleared")
        if any(tensors[i]._data is not tensors[j]._data for i, j in self._one_array):
            raise Stale("step counts came apart")
        return self._run(tensors, len(arguments))

    def _run(self, tensors: list[Tensor], argument_count: int) -> Any:
        for position, tensor in enumerate(tensors[:argument_count]):
            ids = self._held_ids if position in self._written else self._written_ids
            if id(tensor) in ids:
                raise GraphError(
                    f"the argument {self.tracer.sources[position].value.name!r} is also a tensor "
                    "that the traced function finds by itself, and it writes to it; pass a clone"
                )
        inputs = [tensors[i] for i in self._read]
        inputs += [grad for i in self._grad_reads if (grad := tensors[i]._grad) is not None]
        arrays = [tensor._data for tensor in inputs]
        for symbol in (array for array in arrays if isinstance(array, Symbol)):
            symbol.read()
        arrays += map(read_numbers, self.tracer.numbers.values())
        for position, requires_grad in self._switched:
            tensors[position]._requires_grad = requires_grad
        if self._derivative:
            results = self._derivative.run(self._forward, arrays, tensors)
            return self._commit(results, tensors, argument_count)
        for position in self._dropped_grads:  # or old and new would be held at once
            tensors[position]._grad = None
        arrays = self._forward(arrays)  # this lets go of the old weights
        with self._late.uninterrupted():
            arrays = self._late.finish(arrays, tensors)
            results = list(map(wrap, arrays, (value.spec for value in self.outputs)))
            return self._commit(results, tensors, argument_count)

    def _commit(self, results: list[Tensor], tensors: list[Tensor], argument_count: int) -> Any:
        leaves, remaining = list(self._leaves), iter(results)
        for position in self._returned:
            leaves[position] = next(remaining)
        # The arguments come first: a write to one may be refused, and then nothing has changed.
        for position, result in zip(self._written, remaining, strict=False):
            if result._spec != tensors[position]._spec:
                tensors[position].data = result
            elif position < argument_count or result._requires_grad:
                with grad_mode(result._requires_grad):
                    tensors[position]._assign(result)
            else:
                tensors[position]._data = result._data
        for position, result in zip(self._written_grads, remaining, strict=True):
            source, gradient = self.tracer.sources[position], tensors[position]._grad
            if gradient is not None and source.leaf._grad is source.grad_twin:
                gradient._become(result)  # whoever holds the `.grad` sees it accumulate
            else:
                tensors[position]._grad = result
        for position in self._cleared_grads:
            tensors[position]._grad = None
        returned, stored = unflatten(self._structure, leaves)
        for store, value in zip(self.guard.stores, stored, strict=True):
            store.put(value)
        return returned
