"""The program of a recording, and running it on a call's tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from wingrad.core.dim import Sizes, known
from wingrad.core.locks import ForkSafeLock
from wingrad.core.op import Array
from wingrad.core.storage import Dormant, lender_of, private
from wingrad.core.tensor import Tensor
from wingrad.core.views import held
from wingrad.graph.ir import Input, Node, Value, ancestors
from wingrad.graph.program import Program, extract
from wingrad.graph.running.nans import Interpreter
from wingrad.graph.running.templates import Instance, Run, Templates
from wingrad.graph.tracing.derivative import Saved
from wingrad.graph.tracing.interrupts import uninterrupted
from wingrad.graph.tracing.late_updates import LateUpdates
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import Entry, Event

if TYPE_CHECKING:
    from wingrad.graph.tracing.calls import Caller
    from wingrad.graph.tracing.replay import Replays
    from wingrad.graph.tracing.tracer import Tracer


class Call(NamedTuple):
    """`body` gives the tracer the `arguments`. It need not run if `replays` has such a call."""

    body: Callable[[Tracer], Any]
    arguments: Sequence[Tensor]
    sizes: Sizes
    replays: Replays | None = None
    signature: Hashable = None
    around: Saved | None = None  # the forward call, if this is its backward pass


def program_of(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    stable: Sequence[Value] = (),
    definers: Sequence[Value] = (),
) -> Program:
    """`definers` stay in the program although no output may need the sizes that they define."""
    steady = set(stable)
    copies = {v: Input(v.node.origin, v.spec, v.node.kind, v in steady).output for v in inputs}
    program = extract(copies, [*outputs, *definers])
    del program.outputs[len(outputs) :]
    return program


def stable_positions(entries: Sequence[Entry], written: set[int]) -> list[int]:
    """The feeds that seldom change, so that what follows from them alone is worth keeping."""
    fed = (entry for entry in entries if entry.feed)
    return [at for at, entry in enumerate(fed) if entry.kind is Event.HELD and at not in written]


def _has_numbers(node: Node) -> bool:
    return not node.size_names and all(known(*value.spec.shape) for value in node.inputs)


class Trace:
    """A backward pass reads values of the forward trace too: those in `borrowed`."""

    def __init__(
        self, entries: Sequence[Entry], outcome: Outcome, templates: Templates, backward: Caller
    ) -> None:
        self._templates, self._backward, self._compiling = templates, backward, ForkSafeLock()
        self._outputs = list(outcome.outputs)
        feeds = [entry.feed for entry in entries if entry.feed]
        own = {node for entry in entries for node in entry.nodes}
        self._definers = [n.output for entry in entries for n in entry.nodes if n.defines]
        self.defined = {name for value in self._definers for name in value.node.defines}
        roots = [*self._outputs, *self._definers]
        read = [*roots, *(value for node in own for value in node.inputs)]
        foreign = {value for value in read if value.node not in own}
        nodes = ancestors(roots, foreign) if foreign else []
        needed = [*roots, *(value for node in nodes for value in node.inputs)]
        self.borrowed = [*dict.fromkeys(value for value in needed if value in foreign)]
        self._inputs = [*feeds, *self.borrowed]
        self._stable = stable_positions(entries, outcome.written_feeds)
        self._is_stable = [*map(set(self._stable).__contains__, range(len(feeds)))]
        fed = [entry for entry in entries if entry.feed]
        self._held = tuple([id(fed[at].inputs()) for at in self._stable])

        can_wait = not templates.options.check_nan and outcome.history is None
        writes = {(feeds[at], self._outputs[out]): at for at, out in outcome.writes if can_wait}
        writes = {pair: at for pair, at in writes.items() if _has_numbers(pair[1].node)}
        self._late = LateUpdates(self._outputs if writes else [], writes)
        self._needs = self._outputs if self._late.is_empty else self._late.needs
        self._forwards: dict[tuple[Value, ...], Instance] = {}
        # Until a backward pass has asked for values, the call runs fully fused and saves only its
        # inputs. But a rank must not repeat a sum over ranks that the others do not, and a program
        # that rounds otherwise might find other sizes.
        self._kept: tuple[Value, ...] = ()
        if outcome.history and (self.defined or any(node.communicates for node in own)):
            self._kept = tuple(outcome.history.kept_values())

    def _source(self, kept: tuple[Value, ...]) -> Callable[[], Program]:
        stable = [self._inputs[position] for position in self._stable]
        return partial(program_of, self._inputs, [*self._needs, *kept], stable, self._definers)

    def forward(self, kept: tuple[Value, ...] = ()) -> Run:
        """What computes the outputs, and after them `kept`."""
        instance = self._forwards.get(kept)
        if instance is None or (run := instance.runner()) is None:
            with self._compiling.lock:
                instance = self._forwards.get(kept)
                if instance is None or (run := instance.runner()) is None:
                    self._forwards[kept], run = self._templates.instance(
                        self._source(kept), self._held
                    )
        return run

    def _node_by_node(self, kept: tuple[Value, ...]) -> Run:
        return Interpreter(self._source(kept)(), self._templates.options.check_nan)

    def run(
        self,
        outcome: Outcome,
        feeds: Sequence[Tensor],
        reals: Sequence[Tensor],
        made: Sequence[Tensor],
        around: Saved | None,
        sizes: Sizes,
        as_measured: bool = False,
    ) -> None:
        """`feeds` have the values of `reals`. `around` is the forward call of a backward pass.

        as_measured: round as the tracer did when it computed sizes from the call's values.
        """
        forward = self._node_by_node if as_measured else self.forward
        may_sleep = self._is_stable if outcome.history is None else repeat(False)
        arrays = [held(x) if may else x._data for x, may in zip(feeds, may_sleep, strict=False)]
        for position in self._stable:
            if type(arrays[position]) is not Dormant and lender_of(arrays[position]) is None:
                arrays[position] = feeds[position]._stored()
        if around is not None:
            arrays += around.trace._values(around, self.borrowed)
        saved, is_late = None, outcome.history is None and not self._late.is_empty
        if outcome.history is not None:
            inputs, kept = list(map(private, arrays)), self._kept
            arrays = forward(kept)(inputs, sizes)
            values = dict(zip(kept, arrays[len(self._outputs) :], strict=True))
            saved = Saved(self, inputs, values, sizes)
        else:
            if is_late:
                for position in outcome.replaced_grads.intersection(self._late.parameters):
                    reals[position]._grad = None  # or old and new would be held at once
            arrays = forward(())(arrays, sizes)  # this lets go of the old weights
        with uninterrupted() if is_late or outcome.changes_state else nullcontext():
            results = self._late.finish(arrays, reals) if is_late else arrays
            outcome.carry_out(results, reals, made, saved, sizes)

    def differentiate(
        self,
        backward: Callable[[Any], Any],
        seeds: list[Tensor],
        saved: Saved,
        replays: dict[Hashable, Any] | None,
        choice: Hashable,
    ) -> Any:
        return self._backward.call(Call(backward, seeds, saved.sizes, replays, choice, saved))

    def _values(self, saved: Saved, wanted: Sequence[Value]) -> list[Array]:
        """Computes them again if the call has not saved them, and has later calls do so."""
        values: Mapping[Value, Array] = saved.values
        if any(value not in values for value in wanted):
            self._kept = kept = tuple(wanted)
            results = self.forward(kept)(saved.inputs, saved.sizes)
            values = dict(zip(kept, results[len(self._outputs) :], strict=True))
        return [values[value] for value in wanted]
