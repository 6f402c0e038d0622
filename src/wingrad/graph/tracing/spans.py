"""The part of a recording that one built-in layer made, which a later call can jump over."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter, call
from typing import Any
from weakref import ref

from wingrad.core.op import Op
from wingrad.core.revision import Stamp
from wingrad.core.storage import is_shared
from wingrad.core.tensor import Tensor
from wingrad.graph.ir import Input, Node, Value
from wingrad.graph.tracing.folds import LayerTape
from wingrad.graph.tracing.recording import Entry, Event

# The data come first: a view that is behind gets its history as they are read.
_traits = attrgetter("_data.__class__", "_spec", "_strides", "_requires_grad", "_edge")


class Span:
    """For a call that gives one new tensor, or writes to its only argument.

    `own` and `earlier` are the entries of the tensors that it finds: within the span, and before.
    """

    __slots__ = (
        *("_key", "_layer", "_own", "_stamp", "_traits", "_weights"),
        *("end", "feeds", "is_in_place", "result", "strides", "tape"),
        *("definers", "fresh_count", "guards"),
    )

    def __init__(
        self,
        layer: Any,
        stamp: Stamp,
        key: list[Any],
        own: Sequence[Entry],
        earlier: Sequence[Entry],
        result: Tensor,
    ) -> None:
        self._layer, self._key, self._stamp = ref(layer), key, stamp
        self._weights, self._own = [entry.inputs for entry in (*own, *earlier)], len(own)
        self._traits = [(*_traits(each())[:-1], None) for each in self._weights]  # as leaves
        self.result: Value = result._data
        self.strides = result._strides
        self.end, self.is_in_place = 0, False
        self.feeds: dict[int, tuple[int, Value]] = {}  # its own weights' positions, by their ids
        self.tape: LayerTape | None = None
        # What the call knows of sizes that depend on data, by the end of the span.
        self.definers: list[Node] = []
        self.fresh_count = 0
        self.guards: dict[Any, int] = {}

    def new_feeds(self, layer: Any, key: list[Any], twins: dict[int, Any]) -> list[Tensor] | None:
        """The tensors that the layer is the first to read, if it would record the same again.

        It would not if one of them has a twin, as an argument has, or has come to be shared.
        """
        if self._layer() is not layer or self._key != key or not self._stamp.holds():
            return None
        if not self._weights:
            return []
        weights: list[Any] = [*map(call, self._weights)]
        try:
            if [*map(_traits, weights)] != self._traits:
                return None
        except AttributeError:  # one of them is gone
            return None
        del weights[self._own :]
        for each in weights:
            if id(each) in twins or (each._alias and is_shared(each._data)):
                return None
        return weights


def earlier_reads(
    entries: Sequence[Entry], start: int, end: int, arguments: set[Value]
) -> list[Entry] | None:
    """The held tensors that a span reads from before its start. None if it needs anything else."""
    own = entries[start:end]
    if not all(isinstance(e.kind, Op) or e.kind in (Event.HELD, Event.CONSTANT) for e in own):
        return None
    read = {value for entry in own if isinstance(entry.kind, Op) for value in entry.inputs}
    read = read.difference(*(entry.outputs for entry in own))
    may_be_held = any(isinstance(value.node, Input) for value in read)
    held = [e for e in entries[: start * may_be_held] if e.kind is Event.HELD and e.feed in read]
    # An argument that is a held tensor might also be the layer's weight.
    return held if {entry.feed for entry in held} == read - arguments else None
