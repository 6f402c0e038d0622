"""Recordings of a function's calls, and a cursor that follows them while a new call is made."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from operator import call
from types import NoneType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from wingrad.graph.ir import Node, Value
from wingrad.graph.tracing.built_in import BuiltInTest

if TYPE_CHECKING:
    from wingrad.graph.tracing.spans import Span
    from wingrad.graph.tracing.trace import Trace

Spans = dict[tuple[int, bool], "Span"]  # by their start, and whether gradients are enabled

MOST_RECORDINGS = 128  # those that differ only in sizes share a compiled program


class Event(Enum):
    """What a call does beside applying ops."""

    ARGUMENT = "an argument"
    HELD = "a tensor that it finds"  # the same one at each call, such as a weight
    VARYING = "a tensor that it finds anew"
    CONSTANT = "a constant"
    SUPPLIED = "a number"  # data from Python that has differed between calls
    OPENED = "an index or a fill value"  # an op with an attribute that has differed
    END = "what it returns, keeps or writes"


class Entry:
    """One event of a call, or one op. `inputs` and `attrs` must be equal for a call to match it."""

    __slots__ = ("attrs", "feed", "inputs", "kind", "nodes", "outputs")

    def __init__(self, kind: object, inputs: Any, attrs: Any, nodes: list[Node]) -> None:
        self.kind, self.inputs, self.attrs, self.nodes = kind, inputs, attrs, nodes
        self.outputs = nodes[-1].outputs if nodes else ()
        is_fed = isinstance(kind, Event) and kind not in (Event.CONSTANT, Event.END)
        self.feed: Value | None = nodes[0].output if is_fed else None  # which each run supplies


_UNKNOWN = Entry(None, None, None, [])  # what is expected next of a call that is new


class Recording:
    """The entries of one call, and what runs them. Calls that began alike share those entries."""

    def __init__(self, entries: list[Entry], spans: Spans, trace: Trace | None) -> None:
        self.entries, self.spans, self.trace = entries, spans, trace
        self._held = [each.inputs for each in entries if each.kind is Event.HELD]

    def is_orphaned(self) -> bool:
        """Whether it reads a tensor that no call will find again."""
        return NoneType in map(type, map(call, self._held))


class Recordings:
    """Those of one function, the latest first. Any number of threads may follow them."""

    def __init__(self) -> None:
        self.latest: tuple[Recording, ...] = ()
        self.tests = WeakKeyDictionary[Any, BuiltInTest]()  # by layer, for the spans of them all

    def use(self, recording: Recording) -> None:
        if not self.latest or self.latest[0] is not recording:
            others = [each for each in self.latest if each is not recording]
            self.latest = (recording, *others[: MOST_RECORDINGS - 1])

    def add(self, recording: Recording, superseded: Recording | None) -> None:
        kept = (each for each in self.latest if each is not superseded and not each.is_orphaned())
        self.latest = tuple(kept)
        self.use(recording)


class Cursor:
    """Where a call stands. Once it has left all recordings, it collects entries of its own."""

    def __init__(self, recordings: Recordings) -> None:
        self._candidates = recordings.latest
        self.followed: Recording | None = self._candidates[0] if self._candidates else None
        self.entries = self.followed.entries if self.followed else [_UNKNOWN]
        self.spans = self.followed.spans if self.followed else {}
        self.position = 0
        # The recording that was left, for as long as the call keeps its shape. A number that
        # differs from the one in the same place there is likely to differ again.
        self.guide: Recording | None = None
        self.left_at: Entry | None = None

    def find(self, matches: Callable[[Entry], bool]) -> Entry | None:
        """The next entry of a recording that has matched so far. Without one, `add` must follow."""
        position = self.position
        if self.followed is None:
            return None
        last = self.entries[position - 1] if position else None
        for each in (self.followed, *self._candidates):
            entries = each.entries
            is_alike = len(entries) > position and (not last or entries[position - 1] is last)
            if is_alike and matches(entries[position]):
                self.followed, self.entries, self.spans = each, entries, each.spans
                self.position += 1
                return entries[position]
        self.guide, self.followed = self.followed, None
        self.entries = [*self.entries[:position], _UNKNOWN]
        self.spans = {at: span for at, span in self.spans.copy().items() if span.end <= position}
        return None

    def counterpart(self) -> Entry:
        """What the guide has in the place of the next entry."""
        return self.guide.entries[self.position] if self.guide else _UNKNOWN

    def add(self, entry: Entry) -> Entry:
        old = self.counterpart()
        is_alike = old.kind is entry.kind or Event in (type(old.kind), type(entry.kind))
        if not is_alike or [v.spec for v in old.outputs] != [v.spec for v in entry.outputs]:
            self.guide = None
        self.left_at = self.left_at or entry
        self.entries.insert(self.position, entry)
        self.position += 1
        return entry

    def so_far(self) -> list[Entry]:
        return self.entries[: self.position]

    def inputs(self) -> list[Value]:
        """The value for each feed so far."""
        return [entry.feed for entry in self.so_far() if entry.feed]
