"""One call from start to end: record it or replay it, find or make its program, and run that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from wingrad.core.dim import Sizes, SizesOfRun, UnmetGuardError, substitute
from wingrad.core.locks import ForkSafeLock
from wingrad.core.mode import mode, recording
from wingrad.core.op import Array
from wingrad.core.outdated import thawed
from wingrad.core.precision import allows_tf32
from wingrad.errors import GraphError, WingradError
from wingrad.graph.building.builder import FreshNames
from wingrad.graph.ir import Input, Operation, Value, ancestors, evaluate
from wingrad.graph.running.templates import Templates
from wingrad.graph.tracing.follower import same_bits
from wingrad.graph.tracing.guards import Guards
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import MOST_RECORDINGS, Entry, Event, Recording, Recordings
from wingrad.graph.tracing.replay import Replay, Replays
from wingrad.graph.tracing.trace import Call, Trace
from wingrad.graph.tracing.tracer import Tracer
from wingrad.ops.joining import VIEWS

_MOST_VARIANTS = 8  # for one signature, as under different guards


class Caller:
    """Makes the calls of one function, or the backward passes of one trace."""

    def __init__(self, templates: Templates) -> None:
        self.templates, self.recordings, self._turns = templates, Recordings(), ForkSafeLock()
        self._backward_templates: Templates | None = None
        self._changes_state = False
        self.misses = 0  # calls in a row that each needed a new program
        self.last_miss: Entry | None = None

    def call(self, call: Call, on_replay: Callable[[Replay], None] | None = None) -> Any:
        # Threads take turns at the first call, so that they share its program, and with state.
        must_wait = self._changes_state or not self.recordings.latest
        with self._turns.lock if must_wait else nullcontext():
            for replay in call.replays.get(call.signature, ()) if call.replays else ():
                feeds = replay.feeds_for(call.arguments)
                if feeds is not None and replay.guards.hold_for(call.sizes):
                    with suppress(UnmetGuardError):
                        result, self.misses = replay.run(feeds, call.around, call.sizes), 0
                        if on_replay is not None:
                            on_replay(replay)
                        return result
            return self._record(call, on_replay)

    def _record(self, call: Call, on_replay: Callable[[Replay], None] | None) -> Any:
        tracer = Tracer(self.recordings, call.replays is None, call.sizes)
        if call.around is not None:
            tracer.fresh_names = FreshNames("b")  # apart from those of the forward call
        try:
            with recording(tracer):
                result = call.body(tracer)
                replay = self._run(tracer, call, result)
        except BaseException:
            abandon(tracer, call.sizes)
            raise
        tracer.close()
        if call.replays is not None and replay:
            _remember(call.replays, call.signature, replay)
            if on_replay is not None:
                on_replay(replay)
        return result

    def _run(self, tracer: Tracer, call: Call, result: Any) -> Replay | None:
        """Run what has been recorded, and make its placeholders real."""
        made = tracer.placeholders()
        outcome = Outcome(tracer, made)
        replay = None
        if call.replays is not None:
            replay = Replay(tracer, result, len(call.arguments), outcome)
        outcome.seal()
        trace = self._trace_for(tracer, outcome)
        guards, compiled = Guards(tracer.guards, trace.defined), self.templates.compiled
        _require_steady_memory(tracer)
        self._changes_state |= outcome.changes_state
        tracer.restore_specs()
        run = partial(trace.run, outcome, tracer.feeds, tracer.reals(), made, call.around)
        with recording(None), self._turns.lock if outcome.changes_state else nullcontext():
            try:
                run(guards.watching(call.sizes) if trace.defined else call.sizes)
            except UnmetGuardError:  # the optimised program has rounded otherwise
                run(SizesOfRun(call.sizes), as_measured=True)
        self.misses = self.misses + 1 if self.templates.compiled > compiled else 0
        if not (replay and replay.is_usable):
            return None
        replay.trace, replay.guards = trace, guards
        if outcome.history:
            outcome.history.replays = {}
        return replay

    def _trace_for(self, tracer: Tracer, outcome: Outcome) -> Trace:
        cursor, outputs = tracer.cursor, list(outcome.outputs)
        key = outcome.writes, outcome.written_feeds, outcome.history is None, allows_tf32()
        if cursor.find(lambda e: e.kind is Event.END and e.inputs == outputs and e.attrs == key):
            assert cursor.followed and cursor.followed.trace
            self.recordings.use(cursor.followed)
            return cursor.followed.trace
        cursor.add(Entry(Event.END, outputs, key, []))
        entries = cursor.so_far()
        self._backward_templates = self._backward_templates or Templates(self.templates.options)
        trace = Trace(entries, outcome, self.templates, Caller(self._backward_templates))
        superseded = cursor.guide if tracer.has_promoted else None
        self.recordings.add(Recording(entries, cursor.spans, trace), superseded)
        self.last_miss = cursor.left_at
        return trace


def _remember(replays: Replays, signature: Hashable, replay: Replay) -> None:
    earlier = [each for each in replays.pop(signature, ()) if each.is_current()]
    replays[signature] = [replay, *earlier[: _MOST_VARIANTS - 1]]
    for oldest in [*replays][:-MOST_RECORDINGS]:
        replays.pop(oldest, None)


def _require_steady_memory(tracer: Tracer) -> None:
    """Shared memory is copied when a call first reads it, which serves one op or equal values."""
    for twin, copy in tracer.copied:
        if not same_bits(twin.original._data, copy):
            nodes = [node for entry in tracer.cursor.so_far() for node in entry.nodes]
            readers = [n for n in nodes if isinstance(n, Operation) and twin.first in n.inputs]
            if len(readers) > 1 or any(node.op in VIEWS for node in readers):
                raise GraphError(
                    f"another library wrote to the memory of {twin.first.node.origin} while the "
                    "traced function was using it; take wg.tensor(array) after each change"
                )


def abandon(tracer: Tracer, sizes: Mapping[Any, int] | None = None) -> None:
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
        with suppress(WingradError):  # the sizes may be why the call failed
            tensor._spec = substitute(tensor._spec, sizes or {})
        tensor._requires_grad &= tensor._edge is None
        tensor._alias = tensor._edge = tensor._call = None
        del tensor._data
    tracer.restore_specs()
    tracer.close()


def _compute(value: Value, given: dict[Value, Array], sizes: Mapping[Any, int] | None) -> Array:
    if any(node.communicates or isinstance(node, Input) for node in ancestors([value], given)):
        raise GraphError(
            f"the tensor {value.node.origin} has no values: the call that made it did not finish"
        )
    with recording(None):
        return evaluate(value, given, Sizes((sizes or {}).items()))
