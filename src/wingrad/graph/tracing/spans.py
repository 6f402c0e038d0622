"""The stretch of a recording that one built-in layer made, which a later call can jump over."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter, call
from typing import Any
from weakref import ref

from wingrad.core.op import Op
from wingrad.core.revision import Stamp
from wingrad.core.tensor import Tensor
from wingrad.graph.ir import Value
from wingrad.graph.tracing.recording import Entry, Event

_spec = attrgetter("_spec")


class Span:
    """For a call without gradients that gives one new tensor, or writes to its only argument."""

    __slots__ = (
        *("_key", "_layer", "_specs", "_stamp", "_weights"),
        *("end", "is_in_place", "positions", "result", "strides"),
    )

    def __init__(
        self, layer: Any, key: list[Any], stamp: Stamp, entries: Sequence[Entry], result: Tensor
    ) -> None:
        self._layer, self._key, self._stamp = ref(layer), key, stamp
        self._weights = [entry.inputs for entry in entries if entry.kind is Event.HELD]
        self._specs = [entry.attrs for entry in entries if entry.kind is Event.HELD]
        self.result: Value = result._data
        self.strides = result._strides
        self.end, self.is_in_place = 0, False
        self.positions: dict[int, int] = {}  # of its weights among the call's feeds, by their ids

    def weights_for(self, layer: Any, key: list[Any]) -> list[Tensor] | None:
        """The tensors that the layer reads, if it would record the same again."""
        if self._layer() is not layer or self._key != key or not self._stamp.holds():
            return None
        if not self._weights:
            return []
        weights: list[Any] = [*map(call, self._weights)]
        try:
            return weights if [*map(_spec, weights)] == self._specs else None
        except AttributeError:  # one of them is gone
            return None


def is_self_contained(entries: Sequence[Entry], known: set[Value]) -> bool:
    """Whether the entries read only one another, `known` values, constants and held tensors."""
    if not all(isinstance(e.kind, Op) or e.kind in (Event.HELD, Event.CONSTANT) for e in entries):
        return False
    known = known.union(*(entry.outputs for entry in entries))
    return all(known.issuperset(entry.inputs) for entry in entries if isinstance(entry.kind, Op))
