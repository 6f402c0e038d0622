"""Recording ops and constants. While a call matches an earlier one, nothing is built."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from linecache import getline
from typing import Any, NoReturn
from weakref import ref

from wingrad.core.device_array import on_host
from wingrad.core.dim import Assumptions, Sizes, without_assumptions
from wingrad.core.mode import mode, recording
from wingrad.core.op import Array, Op
from wingrad.core.outdated import thawed
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError
from wingrad.graph.building.builder import Builder, Numbers, users_line, value_of
from wingrad.graph.ir import Constant, Input, Node, Operation, Origin, Value, ancestors, evaluate
from wingrad.graph.tracing.guards import Example
from wingrad.graph.tracing.openings import OPENABLE, Opening, opening_of_difference
from wingrad.graph.tracing.recording import Cursor, Entry, Event, Recordings


class _Traced:
    """The owner of all traced values, which outlast the call that made them."""

    def reopened(self, value: Value) -> NoReturn:
        raise GraphError(
            f"the tensor {value.node.origin} is a placeholder, and has no values until its traced "
            "function has returned; compute with it only in that function's own thread"
        )

    def read(self, value: Value) -> Array:
        if not isinstance(tracer := mode.recorder, Follower):
            self.reopened(value)
        return tracer.read(value)


_TRACED = _Traced()
_CONSTANT = Event.CONSTANT


class Follower(Builder):
    """`sizes` are the numbers behind the Dims of a call that will run; an export has none."""

    def __init__(self, recordings: Recordings, sizes: Sizes | None) -> None:
        super().__init__(_TRACED)
        self.sizes = sizes
        self.assumptions = None if sizes is None else Assumptions(Example(sizes, self._measure))
        self.has_measured = False  # what follows then depends on this call's values
        self._measured: dict[Value, Array] = {}
        self.cursor = Cursor(recordings)
        self.feeds: list[Tensor] = []  # the real tensors behind the program's inputs
        self.settings: dict[int, Numbers] = {}  # what gives some of those afresh, by position
        self.has_promoted = False  # something that was fixed in an earlier call, to an input
        self._tag = object()
        self._placeholders: list[ref[Tensor]] = []
        self._has_nodes = False

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        cursor, values = self.cursor, [tensor._data for tensor in inputs]
        entry = cursor.entries[cursor.position]
        if entry.kind is op and entry.inputs == values and entry.attrs == attrs:
            cursor.position += 1
        else:
            entry = without_assumptions(self._operation, op, list(map(value_of, inputs)), attrs)
        if self.fresh_names.undefined:
            self.note_definitions(entry.nodes[-1])
        return [*map(self._placeholder, entry.outputs)]

    def weight_key(self, value: Value) -> Hashable:
        held = (entry for entry in self.cursor.so_far() if entry.kind is Event.HELD)
        return next((id(entry.inputs()) for entry in held if entry.feed is value), None)

    def assuming(self) -> AbstractContextManager[object]:
        return self.assumptions or nullcontext()

    @property
    def guards(self) -> dict[Any, int]:
        return self.assumptions.guards if self.assumptions else {}

    def _measure(self, name: str) -> int:
        """The last resort: compute a size from the call's inputs now, node by node."""
        pairs = zip(self.cursor.inputs(), self.feeds, strict=True)
        given = {value: feed._data for value, feed in pairs} | self._measured
        value = self.definers.get(name)
        nodes = [] if value is None else ancestors([value], given)
        if value is None or any(node.communicates or isinstance(node, Input) for node in nodes):
            raise GraphError(
                "a setting or a number of dimensions depends on the values of a tensor"
            )
        self.has_measured = True
        assert self.assumptions is not None
        example = self.assumptions.example
        sizes = Sizes(example)
        with recording(None):
            without_assumptions(evaluate, value, given, sizes, self._measured)
        example.update(sizes)
        return sizes[name]

    def _operation(self, op: Op, values: list[Value], attrs: dict[str, Any]) -> Entry:
        def opening(entry: Entry) -> Opening | None:
            """This op with a number as an input, if `entry` has opened the same."""
            if entry.kind is not Event.OPENED or entry.attrs.op is not op:
                return None
            own = Opening.of(op, values, attrs, entry.attrs.place)
            return own if own == entry.attrs else None

        def matches(entry: Entry) -> bool:
            is_alike = entry.attrs == attrs if entry.kind is op else opening(entry) is not None
            return is_alike and entry.inputs == values

        if (entry := self.cursor.find(matches)) is None:
            old = self.cursor.counterpart()
            opened = opening(old)
            if old.kind is op and op in OPENABLE:
                opened = opening_of_difference(op, values, attrs, old.attrs)
                self.has_promoted |= opened is not None
            if opened is None:
                return self._add(
                    op, values, attrs, Operation(self.origin(op.name), op, values, attrs)
                )
            entry = self._add(
                Event.OPENED, values, opened, *opened.nodes(values, self.origin(op.name))
            )
        if entry.feed:
            self.feeds.append(wrap(entry.attrs.number(values, attrs), entry.feed.spec))
        return entry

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

    def origin(self, name: str, scoped: bool = True) -> Origin:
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

    def constant(self, tensor: Tensor) -> Tensor:
        array, spec, cursor = tensor._data, tensor._spec, self.cursor
        expected = cursor.entries[cursor.position]
        if (
            expected.kind is _CONSTANT
            and expected.attrs == spec
            and same_bits(expected.inputs, array)
        ):
            cursor.position += 1
            return self._placeholder(expected.outputs[0])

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
        pairs = zip(self.cursor.inputs(), self.feeds, strict=True)
        given = {each: feed._data for each, feed in pairs if each.node.kind == "number"}
        nodes = ancestors([value], given)
        if all((n.is_constant or isinstance(n, Operation)) and not n.size_names for n in nodes):
            return evaluate(value, given)
        file, line = users_line()
        raise GraphError(
            f"{file}:{line} needs the values of the traced tensor {value.name!r}:\n"
            f"    {getline(file, line).strip()}\n"
            "It has none until the function has returned, so Python cannot branch on them, count "
            "with them or print them. Choose with wg.where, or use them outside wg.function."
        )


def same_bits(first: Array, second: Array) -> bool:
    return on_host(first).tobytes() == on_host(second).tobytes()
