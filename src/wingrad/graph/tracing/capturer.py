"""The real tensors that a call takes or finds: each becomes an input, and gets a twin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import ref

from wingrad.core.dim import Sizes
from wingrad.core.dtype import float64
from wingrad.core.mode import Symbol
from wingrad.core.op import Array
from wingrad.core.outdated import Outdated, thawed
from wingrad.core.spec import Spec
from wingrad.core.storage import is_shared, lender_of
from wingrad.core.tensor import Tensor, wrap
from wingrad.core.views import Alias, Cell
from wingrad.errors import GraphError
from wingrad.graph.ir import Input, Value
from wingrad.graph.tracing.follower import Follower
from wingrad.graph.tracing.recording import Entry, Event, Recordings
from wingrad.graph.tracing.spans import Span
from wingrad.graph.tracing.twins import Twin, TwinCell

_COUNT = Spec((), float64)
_HELD = Event.HELD  # to read an enum's member takes as long as a call


class Capturer(Follower):
    """`repeats_python` is False where later calls are to reuse this one without running Python."""

    def __init__(self, recordings: Recordings, repeats_python: bool, sizes: Sizes | None) -> None:
        super().__init__(recordings, sizes)
        self.repeats_python = repeats_python
        self.cells: dict[Cell, TwinCell] = {}
        self.changed_twins: dict[int, Twin] = {}  # by position
        self.copied: list[tuple[Twin, Array]] = []  # shared memory, as it was when first read
        # What a call that skips Python has to look up or check again.
        self.read_grads: dict[int, Tensor | None] = {}
        self.equal_counts: list[tuple[int, int]] = []
        self.checks: list[Callable[[], Sequence[Any]]] = []
        self.is_replayable = True

        self._twins: dict[int, Twin] = {}
        self._jumped: list[Span] = []  # whose weights are feeds without twins
        self._weights_of_jumped: dict[int, tuple[int, Value]] = {}
        self._arguments: dict[int, Twin] = {}  # those that Python has proxies for
        self._proxies: list[Tensor] = []
        self._originals: dict[int, Tensor] = {}  # real tensors whose feed is a copy, by position
        self._alone: dict[Cell, Twin] = {}
        self._counts: dict[int, Twin] = {}
        self._respecced: list[tuple[Tensor, Spec]] = []

    def twin(self, tensor: Tensor) -> Tensor:
        if tensor._call is self._tag:
            return tensor
        twin = self._twins.get(id(tensor))
        if twin is not None:
            return twin
        # Most often it is the very weight that the last call found here.
        cursor, data = self.cursor, tensor._data
        entry = cursor.entries[cursor.position]
        spec = tensor._spec
        is_expected = entry.kind is _HELD and entry.inputs() is tensor and entry.attrs == spec
        if not (is_expected and spec.shape and _is_own(data) and not self._arguments):
            return self._capture(tensor, _HELD)
        cursor.position += 1
        twin = self._twin_of(tensor, entry.outputs[0], len(self.feeds))
        self.feeds.append(tensor)
        if tensor._alias is not None:
            self._tie(twin, tensor._alias)
        return twin

    def _skipped(self, tensor: Tensor) -> tuple[int, Value] | None:
        """The feed of a weight that a skipped layer has read. Most calls never ask."""
        while self._jumped:
            self._weights_of_jumped |= self._jumped.pop().feeds
        return self._weights_of_jumped.get(id(tensor))

    def has_twin(self, tensor: Tensor) -> bool:
        return id(tensor) in self._twins or self._skipped(tensor) is not None

    def argument(self, tensor: Tensor, name: Callable[[], str], spec: Spec | None = None) -> Twin:
        """With a `spec`, some of its sizes are Dims."""
        twin = self._capture(tensor, Event.ARGUMENT, name, spec)
        if spec is not None:
            twin._strides = None
        return twin

    def proxy(self, argument: Tensor) -> Tensor:
        """What Python gets for an argument, to tell it from the same tensor if that is found."""
        twin = self._arguments[id(argument)] = self._twins.pop(id(argument))
        proxy = wrap(argument._data, twin._spec)
        proxy._take_history(argument)
        self._twins[id(proxy)] = twin
        self._proxies.append(proxy)
        return proxy

    def _capture(
        self,
        tensor: Tensor,
        kind: Event,
        name: Callable[[], str] | None = None,
        spec: Spec | None = None,
    ) -> Twin:
        if id(tensor) in self._arguments:
            self.is_replayable = False  # with another argument, Python would find this one
            return self._arguments[id(tensor)]
        data, alias, feed = tensor._data, tensor._alias, tensor
        if isinstance(data, Symbol):
            if isinstance(real := thawed(data), Symbol):
                real.recorder()  # a placeholder has a message of its own
                raise GraphError(f"the tensor {real.name!r} belongs to another graph")
            feed = wrap(real, tensor._spec)
        elif alias is not None and self.repeats_python and is_shared(data):
            feed = wrap(data.copy(order="K"), tensor._spec)  # Python may write to it next
        if skipped := self._skipped(tensor):
            position, value = skipped
        else:
            kind = Event.VARYING if kind is Event.HELD and feed is not tensor else kind
            value = self._source(tensor, kind, name, spec or tensor._spec)
            position = len(self.feeds)
            self.feeds.append(feed)
        twin = self._twin_of(tensor, value, position)
        if feed is not tensor:
            self._originals[position] = tensor
        if type(data) is Outdated:
            twin._data = Outdated(value)
        elif feed is not tensor:
            self.copied.append((twin, feed._data))
        elif kind is Event.HELD and tensor._spec == _COUNT:
            # An optimiser does the arithmetic once for the step counts that hold one array.
            first = self._counts.setdefault(id(data), twin)
            twin._data = twin.first = first.first
            self.equal_counts += [(first.position, position)] * (first is not twin)
        if alias is not None:
            self._tie(twin, alias)
        return twin

    def _source(
        self, tensor: Tensor, kind: Event, name: Callable[[], str] | None, spec: Spec
    ) -> Value:
        def matches(entry: Entry) -> bool:
            if entry.kind is Event.HELD:
                return kind is Event.HELD and entry.inputs() is tensor and entry.attrs == spec
            is_any = entry.kind is Event.VARYING and kind is Event.HELD and type(tensor) is Tensor
            return (is_any or entry.kind is kind) and entry.attrs == spec

        if (entry := self.cursor.find(matches)) is None:
            # Parameters stay weights, so that each of two models gets a program of its own.
            old = self.cursor.counterpart()
            if kind is Event.HELD and type(tensor) is Tensor and old.attrs == spec:
                is_new = old.kind is Event.HELD and old.inputs() is not tensor
                self.has_promoted |= is_new
                kind = Event.VARYING if is_new or old.kind is Event.VARYING else kind
            elif kind is Event.HELD and old.kind is kind and old.inputs() is not tensor:
                self.cursor.guide = None
            role = "argument" if name else "parameter" if tensor._requires_grad else "buffer"
            node = Input(self.origin(name()) if name else self.name_for(tensor), spec, role)
            entry = self._add(kind, ref(tensor) if kind is Event.HELD else None, spec, node)
        return entry.outputs[0]

    def _twin_of(self, tensor: Tensor, value: Value, position: int) -> Twin:
        twin = self._twins[id(tensor)] = object.__new__(Twin)
        twin._data, twin._spec, twin._call = value, value.spec, self._tag
        twin.original, twin.position, twin.first = tensor, position, value
        twin._strides, twin._requires_grad = tensor._strides, tensor._requires_grad
        if tensor._edge is None:
            twin._hooks = tensor._hooks
        else:
            leaf = object.__new__(Twin)
            vars(leaf).update(vars(twin), is_stand_in=True)
            twin._edge = twin.first_edge = (leaf, 0)
        return twin

    def _tie(self, twin: Twin, alias: Alias) -> None:
        """Most weights are only read, so a twin that is alone on its cell gets one when it asks."""
        real = alias.cell
        is_plain = not (alias.view or alias.limit or real.origin) and alias.base is None
        if is_plain and real not in self.cells and real not in self._alone:
            self._alone[real], twin.find_cell = twin, partial(self._cell, real)
        else:
            self._cell(real).take_in(twin, alias)

    def _cell(self, real: Cell) -> TwinCell:
        if (cell := self.cells.get(real)) is None:
            cell = self.cells[real] = TwinCell(real, self._capture_whole)
            if (first := self._alone.pop(real, None)) is not None:
                cell.take_in(first, Alias(real))
            if real.origin and (origin := real.origin()):
                cell.link_to(self._cell(origin))
        return cell

    def _capture_whole(self, whole: Tensor) -> Twin:
        return self._capture(whole, Event.VARYING)

    def reals(self) -> list[Tensor]:
        """The tensor behind each feed."""
        if not self._originals:
            return self.feeds
        return [self._originals.get(at, feed) for at, feed in enumerate(self.feeds)]

    def original(self, leaf: Tensor) -> Tensor | None:
        return leaf.original if isinstance(leaf, Twin) else None

    def changed(self, twin: Tensor) -> None:
        if isinstance(twin, Twin):
            self.changed_twins[twin.position] = twin

    def rebound(self, twin: Tensor) -> None:
        if isinstance(twin, Twin):
            twin.is_rebound = True
            if twin._spec != twin.original._spec:  # Python reads shapes from the real tensor
                self._respecced.append((twin.original, twin.original._spec))
                twin.original._spec = twin._spec
        self.changed(twin)

    def hooked(self) -> None:
        self.is_replayable = False

    def set_requires_grad(self, twin: Tensor) -> None:
        if isinstance(twin, Twin) and twin._edge is None:
            twin.is_switched = True
            self.changed(twin)

    def grad_of(self, twin: Tensor) -> Tensor | None:
        if not isinstance(twin, Twin) or twin.has_own_grad or twin.is_stand_in:
            return twin._grad
        return self.read_grads.setdefault(twin.position, twin.original._grad)

    def set_grad(self, twin: Tensor, gradient: Tensor | None) -> None:
        if isinstance(twin, Twin):
            if twin.is_stand_in:
                raise GraphError(
                    f"backward() inside a traced function cannot go on past {twin.first.name!r}, "
                    "which was computed outside it; detach that, or call backward() outside"
                )
            twin.has_own_grad = True
            self.changed(twin)
        twin._grad = gradient

    def depend_on(self, read: Callable[[], Sequence[Any]]) -> None:
        self.checks.append(read)

    def restore_specs(self) -> None:
        while self._respecced:
            real, spec = self._respecced.pop()
            real._spec = spec

    def close(self) -> None:
        """Let go of the real tensors, which the tape of a result would otherwise keep alive."""
        for twin in self._twins.values():
            twin.forget()
        vars(self).clear()


def _is_own(data: Any) -> bool:
    """A quick test that passes most arrays which no other library can write."""
    if isinstance(data, Symbol):
        return False
    return not (storage.is_shared if (storage := lender_of(data)) else is_shared(data))
