"""Recording one call. While it matches an earlier one, op by op, nothing is built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from linecache import getline
from typing import Any, NoReturn
from weakref import ref

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.device_array import on_host
from wingrad.core.dim import known
from wingrad.core.dtype import float64
from wingrad.core.mode import Symbol, mode
from wingrad.core.op import Array, Op
from wingrad.core.outdated import Outdated, thawed
from wingrad.core.revision import Stamp
from wingrad.core.spec import Spec
from wingrad.core.storage import is_shared, lender_of
from wingrad.core.tensor import Tensor, wrap
from wingrad.core.views import Alias, Cell
from wingrad.errors import GraphError
from wingrad.graph.builder import Builder, Numbers, users_line, value_of
from wingrad.graph.ir import Constant, Input, Node, Operation, Value, ancestors, evaluate
from wingrad.graph.tracing.recording import Cursor, Entry, Event, Recordings
from wingrad.graph.tracing.spans import Span, is_self_contained
from wingrad.graph.tracing.twins import Twin, TwinCell
from wingrad.ops.cast import TRANSFER
from wingrad.ops.convolution import current_conv_algorithm
from wingrad.ops.creation import FULL, require_fit
from wingrad.ops.movement import EXPAND

_COUNT = Spec((), float64)
_HELD = Event.HELD  # to read an enum's member takes as long as a call


class _Traced:
    """The owner of all traced values, which outlast the call that made them."""

    def reopened(self, value: Value) -> NoReturn:
        raise GraphError(
            f"the tensor {value.node.origin} is a placeholder, and has no values until its traced "
            "function has returned; compute with it only in that function's own thread"
        )

    def read(self, value: Value) -> Array:
        if not isinstance(tracer := mode.recorder, Tracer):
            self.reopened(value)
        return tracer.read(value)


_TRACED = _Traced()


class Tracer(Builder):
    """`repeats_python` is False where later calls are to reuse this one without running Python."""

    def __init__(self, recordings: Recordings, repeats_python: bool = True) -> None:
        super().__init__(_TRACED)
        self.repeats_python, self.cursor = repeats_python, Cursor(recordings)
        self.feeds: list[Tensor] = []  # the real tensors behind the program's inputs
        self.cells: dict[Cell, TwinCell] = {}
        self.changed_twins: dict[int, Twin] = {}  # by position
        self.copied: list[tuple[Twin, Array]] = []  # shared memory, as it was when first read
        self._respecced: list[tuple[Tensor, Spec]] = []
        self.has_promoted = False
        self._originals: dict[int, Tensor] = {}  # real tensors whose feed is a copy, by position
        # What a call that skips Python has to look up again.
        self.settings: dict[int, Numbers] = {}
        self.read_grads: dict[int, Tensor | None] = {}
        self.equal_counts: list[tuple[int, int]] = []
        self.checks: list[Callable[[], Sequence[Any]]] = []
        self.layers: list[Any] = []
        self.has_found_an_argument = False

        self._tag = object()
        self._twins: dict[int, Twin] = {}
        self._arguments: dict[int, Twin] = {}  # those that Python has proxies for
        self._proxies: list[Tensor] = []
        self._placeholders: list[ref[Tensor]] = []
        self._skipped: dict[int, int] = {}  # the positions of weights that have no twin yet
        self._alone: dict[Cell, Twin] = {}
        self._counts: dict[int, Twin] = {}
        self._other_layers = 0  # calls of layers that are not Wingrad's
        self._has_nodes = False

    # Ops

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        cursor, values = self.cursor, [tensor._data for tensor in inputs]
        entry = cursor.entries[cursor.position]
        if entry.kind is op and entry.inputs == values and entry.attrs == attrs:
            cursor.position += 1
        elif op is FULL and known(attrs["value"]):
            entry = self._filled(attrs)
        else:
            entry = self._operation(op, list(map(value_of, inputs)), attrs)
        return [*map(self._placeholder, entry.outputs)]

    def _operation(self, op: Op, values: list[Value], attrs: dict[str, Any]) -> Entry:
        found = self.cursor.find(lambda e: e.kind is op and (e.inputs, e.attrs) == (values, attrs))
        return found or self._add(
            op, values, attrs, Operation(self.origin(op.name), op, values, attrs)
        )

    def _placeholder(self, value: Value) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor._data, tensor._spec, tensor._call = value, value.spec, self._tag
        self._placeholders.append(ref(tensor))
        return tensor

    def adopt(self, tensor: Tensor) -> None:
        tensor._call = self._tag
        self._placeholders.append(ref(tensor))

    def placeholders(self) -> list[Tensor]:
        """Those that something still holds."""
        alive = [tensor for each in self._placeholders if (tensor := each()) is not None]
        return [tensor for tensor in alive if isinstance(thawed(tensor._data), Value)]

    def origin(self, name: str, scoped: bool = True) -> Any:
        if not self._has_nodes:  # new names must differ from those of the entries that matched
            self._has_nodes = True
            self.nodes.update((n.name, n) for entry in self.cursor.so_far() for n in entry.nodes)
        return super().origin(name, scoped)

    def name_latest(self, node: Node, name: str) -> None:
        if self.cursor.followed is None:  # or it has its name from an earlier call
            super().name_latest(node, name)

    def _add(self, kind: object, inputs: Any, attrs: Any, *nodes: Node) -> Entry:
        for node in nodes:
            self.register(node)
        return self.cursor.add(Entry(kind, inputs, attrs, list(nodes)))

    # Data from Python

    def constant(self, tensor: Tensor) -> Tensor:
        array, spec = tensor._data, tensor._spec

        def matches(entry: Entry) -> bool:
            if entry.attrs != spec or entry.kind not in (Event.CONSTANT, Event.SUPPLIED):
                return False
            return entry.kind is Event.SUPPLIED or same_bits(entry.inputs, array)

        if (entry := self.cursor.find(matches)) is None:
            old, origin = self.cursor.counterpart(), self.origin("constant")
            is_new = old.kind is Event.CONSTANT and old.attrs == spec and not matches(old)
            if is_new or (old.kind is Event.SUPPLIED and old.attrs == spec):
                self.has_promoted |= is_new
                entry = self._add(Event.SUPPLIED, None, spec, Input(origin, spec, "number"))
            else:
                node = Constant(origin, array)
                entry = self._add(Event.CONSTANT, node.array, spec, node)
        if entry.feed:
            self.feeds.append(tensor)
        return self._placeholder(entry.outputs[0])

    def _filled(self, attrs: dict[str, Any]) -> Entry:
        """FULL has its number as an attribute. One that varies becomes an input, stretched."""
        shape, number, dtype, device = (attrs[k] for k in ("shape", "value", "dtype", "device"))
        spec = Spec(shape, dtype, device)

        def matches(entry: Entry) -> bool:
            return entry.attrs == (attrs if entry.kind is FULL else spec) and (
                entry.kind is FULL or entry.kind is Event.FILLED
            )

        if (entry := self.cursor.find(matches)) is None:
            old = self.cursor.counterpart()
            is_alike = old.kind in (FULL, Event.FILLED) and old.outputs[0].spec == spec
            if not is_alike or (old.kind is FULL and matches(old)):
                return self._add(FULL, [], attrs, Operation(self.origin("full"), FULL, [], attrs))
            self.has_promoted |= old.kind is FULL
            nodes: list[Node] = [Input(self.origin("number"), Spec((), dtype), "number")]
            steps = [(TRANSFER, {"device": device})] * (device != CPU) + [
                (EXPAND, {"shape": shape})
            ]
            for op, options in steps:
                nodes.append(Operation(self.origin(op.name), op, [nodes[-1].output], options))
            entry = self._add(Event.FILLED, None, spec, *nodes)
        if entry.feed:
            require_fit(number, dtype)
            with np.errstate(all="ignore"):
                self.feeds.append(wrap(np.full((), number, dtype.numpy), entry.feed.spec))
        return entry

    def live_numbers(self, tensor: Tensor, read: Numbers) -> Tensor:
        spec = tensor._spec
        entry = self.cursor.find(lambda e: e.kind is Event.SUPPLIED and e.attrs == spec)
        entry = entry or self._add(
            Event.SUPPLIED, None, spec, Input(self.origin("settings"), spec, "settings")
        )
        self.settings[len(self.feeds)] = read
        self.feeds.append(tensor)
        return self._placeholder(entry.outputs[0])

    def read(self, value: Value) -> Array:
        """Python may read what it has supplied itself."""
        inputs = [entry.feed for entry in self.cursor.so_far() if entry.feed]
        pairs = zip(inputs, self.feeds, strict=True)
        given = {each: feed._data for each, feed in pairs if each.node.kind == "number"}
        if all(n.is_constant or isinstance(n, Operation) for n in ancestors([value], given)):
            return evaluate(value, given)
        file, line = users_line()
        raise GraphError(
            f"{file}:{line} needs the values of the traced tensor {value.name!r}:\n"
            f"    {getline(file, line).strip()}\n"
            "It has none until the function has returned, so Python cannot branch on them, count "
            "with them or print them. Choose with wg.where, or use them outside wg.function."
        )

    # Real tensors

    def twin(self, tensor: Tensor) -> Tensor:
        if tensor._call is self._tag:
            return tensor
        twin = self._twins.get(id(tensor))
        if twin is not None:
            return twin
        # Most often it is the very weight that the last call found here.
        cursor, data = self.cursor, tensor._data
        entry = cursor.entries[cursor.position]
        is_expected = (
            entry.kind is _HELD and entry.inputs() is tensor and entry.attrs == tensor._spec
        )
        if not (is_expected and tensor._spec.shape and _is_own(data) and not self._arguments):
            return self._capture(tensor, _HELD)
        cursor.position += 1
        twin = self._twin_of(tensor, entry.outputs[0], len(self.feeds))
        self.feeds.append(tensor)
        if tensor._alias is not None:
            self._tie(twin, tensor._alias)
        return twin

    def has_twin(self, tensor: Tensor) -> bool:
        return id(tensor) in self._twins or id(tensor) in self._skipped

    def argument(self, tensor: Tensor, name: Callable[[], str], spec: Spec | None = None) -> Twin:
        return self._capture(tensor, Event.ARGUMENT, name, spec)

    def proxy(self, argument: Tensor) -> Tensor:
        """What Python gets for an argument, so that it is told from the same tensor if it is found."""
        twin = self._arguments[id(argument)] = self._twins.pop(id(argument))
        proxy = wrap(argument._data, argument._spec)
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
            self.has_found_an_argument = True
            return self._arguments[id(tensor)]
        data, alias, feed = tensor._data, tensor._alias, tensor
        if isinstance(data, Symbol):
            if isinstance(real := thawed(data), Symbol):
                real.recorder()  # a placeholder has a message of its own
                raise GraphError(f"the tensor {real.name!r} belongs to another graph")
            feed = wrap(real, tensor._spec)
        elif alias is not None and self.repeats_python and is_shared(data):
            feed = wrap(data.copy(order="K"), tensor._spec)  # Python may write to it next
        if (position := self._skipped.get(id(tensor))) is not None:
            value = [entry.feed for entry in self.cursor.so_far() if entry.feed][position]
        else:
            kind = Event.VARYING if kind is Event.HELD and feed is not tensor else kind
            value, position = (
                self._source(tensor, kind, name, spec or tensor._spec),
                len(self.feeds),
            )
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
        twin.real, twin.position, twin.first = tensor, position, value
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
            self._alone[real], twin.find_cell = twin, self._cell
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
        return leaf.real if isinstance(leaf, Twin) else None

    def changed(self, twin: Tensor) -> None:
        if isinstance(twin, Twin):
            self.changed_twins[twin.position] = twin

    def rebound(self, twin: Tensor) -> None:
        if isinstance(twin, Twin):
            twin.is_rebound = True
            if twin._spec != twin.real._spec:  # Python reads shapes from the real tensor
                self._respecced.append((twin.real, twin.real._spec))
                twin.real._spec = twin._spec
        self.changed(twin)

    def set_requires_grad(self, twin: Tensor) -> None:
        if isinstance(twin, Twin) and twin._edge is None:
            twin.is_switched = True
            self.changed(twin)

    def grad_of(self, twin: Tensor) -> Tensor | None:
        if not isinstance(twin, Twin) or twin.has_own_grad or twin.is_stand_in:
            return twin._grad
        return self.read_grads.setdefault(twin.position, twin.real._grad)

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

    # Layers

    def call_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.repeats_python:
            self.layers += [] if any(type(s) is not str for s in self._scopes) else [layer]
        elif not layer._is_built_in:
            self._other_layers += 1
        elif not (mode.grad_enabled or kwargs or self.changed_twins):
            key: list[Any] = [current_conv_algorithm()]
            for each in args:
                if not isinstance(each, Tensor):
                    break
                each = self.twin(each)
                key += each._data, each._strides
            else:
                span = self.cursor.spans.get(self.cursor.position)
                if span is None or (weights := span.weights_for(layer, key)) is None:
                    return self._record_span(layer, args, key)
                self.feeds += weights
                self._skipped.update(span.positions)
                self.cursor.position = span.end
                result = self._placeholder(span.result)
                result._strides = span.strides
                return result
        self._scopes.append(layer)
        try:
            return layer._call_impl(*args, **kwargs)
        finally:
            self._scopes.pop()

    def _record_span(self, layer: Any, args: tuple[Tensor, ...], key: list[Any]) -> Any:
        start, fed, others = self.cursor.position, len(self.feeds), self._other_layers
        self._scopes.append(layer)
        try:
            result = layer._call_impl(*args)
        finally:
            self._scopes.pop()
        if (
            others != self._other_layers
            or self.changed_twins
            or not self._is_new(result, args, key)
        ):
            return result
        entries = self.cursor.entries[start : self.cursor.position]
        held = (e.outputs for e in self.cursor.entries[:start] if e.kind is Event.HELD)
        if layer._is_wholly_built_in() and is_self_contained(entries, set(key[1::2]).union(*held)):
            span = Span(layer, key, Stamp([*layer.modules()]), entries, result)
            span.end = self.cursor.position
            span.positions = {id(each): at for at, each in enumerate(self.feeds[fed:], fed)}
            self.cursor.spans[start] = span
            result = self._placeholder(span.result)  # as a call that skips the layer gets it
            result._strides = span.strides
        return result

    def _is_new(self, result: object, args: tuple[Tensor, ...], key: list[Any]) -> bool:
        """Whether a layer has left its arguments as they were, and `result` shares with nothing."""
        if type(result) is not Tensor or result._call is not self._tag:
            return False
        twins = [self.twin(each) for each in args]
        if any(each is result for each in twins) or [each._data for each in twins] != key[1::2]:
            return False
        if (alias := result._alias) is None:
            return True
        owner = alias.cell.owner and alias.cell.owner()
        is_given = any(each._alias and each._alias.cell is alias.cell for each in twins)
        return not (is_given or isinstance(owner, Twin) or isinstance(alias.cell, TwinCell))

    def restore_specs(self) -> None:
        while self._respecced:
            real, real._spec = self._respecced.pop()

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


def same_bits(first: Array, second: Array) -> bool:
    return on_host(first).tobytes() == on_host(second).tobytes()
