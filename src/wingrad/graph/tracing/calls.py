"""One call from start to end: record it or replay it, find or make its program, and run that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from wingrad.core.dim import substitute
from wingrad.core.locks import ForkSafeLock
from wingrad.core.mode import mode, recording
from wingrad.core.op import Array
from wingrad.core.outdated import thawed
from wingrad.core.precision import allows_tf32
from wingrad.core.tensor import Tensor
from wingrad.errors import GraphError
from wingrad.graph.ir import Input, Operation, Value, ancestors, evaluate
from wingrad.graph.program import extract
from wingrad.graph.running.compiling import Options
from wingrad.graph.running.memory import VIEWS
from wingrad.graph.tracing.derivative import Saved
from wingrad.graph.tracing.follower import same_bits
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import MOST_RECORDINGS, Entry, Event, Recording, Recordings
from wingrad.graph.tracing.replay import Replay
from wingrad.graph.tracing.trace import Trace
from wingrad.graph.tracing.tracer import Tracer

Replays = dict[Hashable, list[Replay]]


class Caller:
    """Makes the calls of one function, or the backward passes of one trace."""

    def __init__(self, options: Options) -> None:
        self.options, self.recordings, self._turns = options, Recordings(), ForkSafeLock()
        self._changes_state = False
        self.has_gone_eager = False
        self.misses = 0  # calls in a row that each needed a new program
        self.last_miss: Entry | None = None

    def call(
        self,
        body: Callable[[Tracer], Any],
        arguments: Sequence[Tensor],
        replays: Replays | None = None,
        signature: Hashable = None,
        around: Saved | None = None,
    ) -> Any:
        """Run `body`, which gives the tracer the `arguments`, unless `replays` has such a call."""
        # Threads take turns at the first call, so that they share its program, and with state.
        must_wait = self._changes_state or not self.recordings.latest
        with self._turns.lock if must_wait else nullcontext():
            for replay in replays.get(signature, ()) if replays else ():
                if (feeds := replay.feeds_for(arguments)) is not None:
                    self.misses = 0
                    return replay.run(feeds, around)
            tracer, recorded = Tracer(self.recordings, repeats_python=replays is None), None
            if replays is None:
                tracer.run_so_far = partial(self._run_early, tracer, around)
            try:
                with recording(tracer):
                    result = body(tracer)
                    if mode.recorder is tracer:
                        remember = partial(Replay, tracer, result, len(arguments))
                        recorded = self._run(tracer, around, None if replays is None else remember)
            except BaseException:
                abandon(tracer)
                raise
            tracer.close()
            if replays is not None and recorded:
                _remember(replays, signature, recorded)
            return result

    def _run(
        self, tracer: Tracer, around: Saved | None, remember: Callable[[Outcome], Replay] | None
    ) -> Replay | None:
        """Run what has been recorded, and make its placeholders real."""
        made = tracer.placeholders()
        outcome = Outcome(tracer, made)
        replay = remember(outcome) if remember else None
        outcome.seal()
        trace = self._trace_for(tracer, outcome)
        _require_steady_memory(tracer)
        self._changes_state |= outcome.changes_state
        tracer.restore_specs()
        with recording(None), self._turns.lock if outcome.changes_state else nullcontext():
            trace.run(outcome, tracer.feeds, tracer.reals(), made, around)
        if not (replay and replay.is_usable):
            return None
        replay.trace = trace
        if outcome.history:
            outcome.history.replays = {}
        return replay

    def _run_early(self, tracer: Tracer, around: Saved | None) -> None:
        """Within the call, which then goes on eagerly."""
        self._run(tracer, around, None)
        mode.recorder, self.has_gone_eager = None, True

    def _trace_for(self, tracer: Tracer, outcome: Outcome) -> Trace:
        cursor, outputs = tracer.cursor, list(outcome.outputs)
        key = outcome.writes, outcome.written_feeds, outcome.history is None, allows_tf32()
        if cursor.find(lambda e: e.kind is Event.END and e.inputs == outputs and e.attrs == key):
            assert cursor.followed and cursor.followed.trace
            self.recordings.use(cursor.followed)
            self.misses = 0
            return cursor.followed.trace
        cursor.add(Entry(Event.END, outputs, key, []))
        entries = cursor.so_far()
        trace = Trace(entries, outcome, self.options, Caller(self.options))
        superseded = cursor.guide if tracer.has_promoted else None
        self.recordings.add(Recording(entries, cursor.spans, trace), superseded)
        self.misses, self.last_miss = self.misses + 1, cursor.left_at
        return trace


def _remember(replays: Replays, signature: Hashable, replay: Replay) -> None:
    earlier = [each for each in replays.pop(signature, ()) if each.is_current()]
    replays[signature] = [replay, *earlier[:3]]
    for oldest in [*replays][:-MOST_RECORDINGS]:
        replays.pop(oldest, None)


def _require_steady_memory(tracer: Tracer) -> None:
    """Shared memory is copied when a call first reads it, which serves one op or equal values."""
    for twin, copy in tracer.copied:
        if not same_bits(twin.real._data, copy):
            nodes = [node for entry in tracer.cursor.so_far() for node in entry.nodes]
            readers = [n for n in nodes if isinstance(n, Operation) and twin.first in n.inputs]
            if len(readers) > 1 or any(node.op in VIEWS for node in readers):
                raise GraphError(
                    f"another library wrote to the memory of {twin.first.node.origin} while the "
                    "traced function was using it; take wg.tensor(array) after each change"
                )


def abandon(tracer: Tracer, sizes: Mapping[str, int] | None = None) -> None:
    """End a call that will not run, and so changes no real tensor.

    Python may have kept placeholders, as in `self.hidden = h`. Each is computed if it is read.
    """
    with recording(tracer):
        kept = tracer.placeholders()
    if mode.recorder is tracer:  # Ctrl-C has come before it was put aside
        mode.recorder = None
    inputs = tracer.cursor.inputs()
    given = {value: feed._data for value, feed in zip(inputs, tracer.feeds, strict=False)}
    for tensor in kept:
        tensor._deferred = partial(_compute, thawed(tensor._data), given, sizes)
        tensor._spec = substitute(tensor._spec, sizes or {})
        tensor._requires_grad &= tensor._edge is None
        tensor._alias = tensor._edge = tensor._call = None
        del tensor._data
    tracer.restore_specs()
    tracer.close()


def _compute(value: Value, given: dict[Value, Array], sizes: Mapping[str, int] | None) -> Array:
    if any(node.communicates or isinstance(node, Input) for node in ancestors([value], given)):
        raise GraphError(
            f"the tensor {value.node.origin} has no values: the call that made it did not finish"
        )
    copies = {
        each: Input(each.node.origin, substitute(each.spec, sizes or {}), "feed").output
        for each in given
    }
    program = extract(copies, [value], sizes)
    with recording(None):
        return evaluate(program.outputs[0], {copies[each]: given[each] for each in given})
