"""The program of a recording, and running it on a call's tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wingrad.core.locks import ForkSafeLock
from wingrad.core.op import Array
from wingrad.core.storage import lender_of, private
from wingrad.core.tensor import Tensor
from wingrad.graph.ir import Input, Value, ancestors
from wingrad.graph.program import Program, extract
from wingrad.graph.running.compiling import Options
from wingrad.graph.tracing.derivative import Saved
from wingrad.graph.tracing.late_updates import LateUpdates
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import Entry, Event

if TYPE_CHECKING:
    from wingrad.graph.tracing.calls import Caller

Run = Callable[[Sequence[Array]], list[Array]]


def program_of(
    inputs: Sequence[Value], outputs: Sequence[Value], stable: Sequence[Value] = ()
) -> Program:
    steady = set(stable)
    copies = {v: Input(v.node.origin, v.spec, v.node.kind, v in steady).output for v in inputs}
    return extract(copies, outputs)


def stable_positions(entries: Sequence[Entry], written: set[int]) -> list[int]:
    """The feeds that seldom change, so that what follows from them alone is worth keeping."""
    fed = (entry for entry in entries if entry.feed)
    return [at for at, entry in enumerate(fed) if entry.kind is Event.HELD and at not in written]


class Trace:
    """A backward pass reads values of the forward trace too: those in `borrowed`."""

    def __init__(
        self, entries: Sequence[Entry], outcome: Outcome, options: Options, backward: Caller
    ) -> None:
        self._options, self._backward, self._compiling = options, backward, ForkSafeLock()
        self._outputs = list(outcome.outputs)
        feeds = [entry.feed for entry in entries if entry.feed]
        own = {node for entry in entries for node in entry.nodes}
        read = [*self._outputs, *(value for node in own for value in node.inputs)]
        foreign = {value for value in read if value.node not in own}
        needed = [*self._outputs, *(v for n in ancestors(self._outputs, foreign) for v in n.inputs)]
        self.borrowed = [*dict.fromkeys(value for value in needed if value in foreign)]
        self._inputs = [*feeds, *self.borrowed]
        self._stable = stable_positions(entries, outcome.written_feeds)

        can_wait = not options.check_nan and outcome.history is None
        writes = {(feeds[at], self._outputs[out]): at for at, out in outcome.writes if can_wait}
        self._late = LateUpdates(self._outputs, writes)
        self._forwards: dict[tuple[Value, ...], Run] = {}
        # Until a backward pass has asked for values, the call runs fully fused and saves only its
        # inputs. But a rank must not repeat a sum over ranks that the others do not.
        self._kept: tuple[Value, ...] = ()
        if outcome.history and any(node.communicates for node in own):
            self._kept = tuple(outcome.history.kept_values())

    def _forward(self, kept: tuple[Value, ...]) -> Run:
        if kept not in self._forwards:
            with self._compiling.lock:
                if kept not in self._forwards:
                    stable = [self._inputs[position] for position in self._stable]
                    program = program_of(self._inputs, [*self._late.needs, *kept], stable)
                    self._forwards[kept] = self._options.compile(program)
        return self._forwards[kept]

    def run(
        self,
        outcome: Outcome,
        feeds: Sequence[Tensor],
        reals: Sequence[Tensor],
        made: Sequence[Tensor],
        around: Saved | None,
    ) -> None:
        """`feeds` have the values of `reals`. `around` is the forward call of a backward pass."""
        arrays = [tensor._data for tensor in feeds]
        for position in self._stable:
            if lender_of(arrays[position]) is None:
                arrays[position] = feeds[position]._stored()
        if around is not None:
            arrays += around.trace._values(around, self.borrowed)
        if outcome.history is not None:
            arrays, kept = list(map(private, arrays)), self._kept
            results = self._forward(kept)(arrays)
            values = dict(zip(kept, results[len(self._outputs) :], strict=True))
            outcome.carry_out(results, reals, made, Saved(self, arrays, values))
        elif self._late.is_empty:
            outcome.carry_out(self._forward(())(arrays), reals, made, None)
        else:
            for position in outcome.replaced_grads.intersection(self._late.parameters):
                reals[position]._grad = None  # or old and new would be held at once
            arrays = self._forward(())(arrays)  # this lets go of the old weights
            with self._late.uninterrupted():
                outcome.carry_out(self._late.finish(arrays, reals), reals, made, None)

    def differentiate(
        self,
        backward: Callable[[Any], Any],
        seeds: list[Tensor],
        saved: Saved,
        replays: dict[Hashable, Any] | None,
        choice: Hashable,
    ) -> Any:
        return self._backward.call(backward, seeds, replays, choice, saved)

    def _values(self, saved: Saved, wanted: Sequence[Value]) -> list[Array]:
        """Computes them again if the call has not saved them, and has later calls do so."""
        values: Mapping[Value, Array] = saved.values
        if any(value not in values for value in wanted):
            self._kept = kept = tuple(wanted)
            results = self._forward(kept)(saved.inputs)
            values = dict(zip(kept, results[len(self._outputs) :], strict=True))
        return [values[value] for value in wanted]
