"""What a call leaves behind: the placeholders that are still held, and the changes to real tensors.

It is described without them, so that it can be carried out once the program has run, and again on
other tensors by a call that skips Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from wingrad.core.dim import Sizes
from wingrad.core.op import Array
from wingrad.core.outdated import Outdated, thawed
from wingrad.core.spec import Spec
from wingrad.core.strides import Strides, resized
from wingrad.core.tape import Edge
from wingrad.core.tensor import Tensor
from wingrad.core.views import Alias, Cell, Limit, View, alias_of, join, path
from wingrad.graph.ir import Value
from wingrad.graph.tracing.derivative import History
from wingrad.graph.tracing.tracer import Tracer
from wingrad.graph.tracing.twins import Twin, TwinCell
from wingrad.ops.writes import store

# A tensor is named by its position among the feeds, or by ~n for the nth placeholder.
Name = int


class _Memory(NamedTuple):
    """A cell: that of a feed, or a new one for an output."""

    feed: int | None
    output: int | None
    spec: Spec
    is_outdated: bool = False
    origin: int | None = None


class _Tie(NamedTuple):
    memory: int
    view: View | None
    limit: Limit | None
    base: Name | None
    base_view: View | None


class _Place(NamedTuple):
    """Where a tensor has its values: in an output of its own, or in a cell."""

    name: Name
    spec: Spec
    strides: Strides
    output: int | None
    is_outdated: bool
    tie: _Tie | None


class Outcome:
    """Made while `tracer` is still recording, as views may have to catch up."""

    def __init__(self, tracer: Tracer, placeholders: Sequence[Tensor]) -> None:
        self.outputs: dict[Value, int] = {}
        self.writes: list[tuple[int, int]] = []  # a feed, and the output that it comes to hold
        self.grads: list[tuple[Name, Name | None]] = []
        self.is_replayable = True
        self._memories: list[_Memory] = []
        self._places: list[_Place] = []
        self._switches: list[tuple[Name, bool]] = []
        self._edges: list[tuple[Name, Edge | None]] = []

        self._tracer, self._numbers = tracer, dict[Cell, int]()
        self._names = {id(each): ~number for number, each in enumerate(placeholders)}
        for each in placeholders:
            self._note_placeholder(each)
        if tracer.changed_twins:
            self._note_changes()
        rebound = {place.name for place in self._places if place.name >= 0}
        self.written_feeds = rebound.union(position for position, _ in self.writes)
        self.replaced_grads = {name for name, _ in self.grads} - tracer.read_grads.keys()
        edges = [edge for _, edge in self._edges if edge]
        self.history = History.behind(edges, self.name_of) if edges else None

    def name_of(self, tensor: Tensor) -> Name:
        twin = self._tracer.twin(tensor)
        return twin.position if isinstance(twin, Twin) else self._names[id(twin)]

    def seal(self) -> None:
        del self._tracer, self._numbers, self._names

    @property
    def touched_feeds(self) -> set[int]:
        """Those whose memory matters, and not only their values."""
        return self.written_feeds | {m.feed for m in self._memories if m.feed is not None}

    @property
    def changes_state(self) -> bool:
        return bool(self.written_feeds or self.grads)

    def state_outputs(self) -> list[Value]:
        """The values that real tensors and their gradients come to hold."""
        names = {gradient for name, gradient in self.grads if name >= 0}
        places = [place for place in self._places if place.name >= 0 or place.name in names]
        numbers = [self._memories[p.tie.memory].output if p.tie else p.output for p in places]
        values = list(self.outputs)
        return [values[n] for n in (*(n for _, n in self.writes), *numbers) if n is not None]

    def reached_from(self, names: Sequence[Name]) -> set[Name]:
        """The placeholders that `names` and the feeds lead to."""
        links = [*self.grads, *((p.name, p.tie.base) for p in self._places if p.tie)]
        found: set[Name] = set()
        new = {name for name in names if name < 0}
        new |= {b for a, b in links if a >= 0 and b is not None and b < 0}
        while new:
            found |= new
            new = {b for a, b in links if a in new and b is not None and b < 0} - found
        return found

    def _output(self, data: Any) -> int:
        return self.outputs.setdefault(thawed(data), len(self.outputs))

    def _note_placeholder(self, tensor: Tensor) -> None:
        name = self._names[id(tensor)]
        self._note_place(name, tensor)
        if tensor._edge is not None:
            self._edges.append((name, tensor._edge))
        elif tensor._requires_grad:
            self._switches.append((name, True))
        if tensor._grad is not None:
            self.grads.append((name, self.name_of(tensor._grad)))

    def _note_place(self, name: Name, tensor: Tensor) -> None:
        data, alias, output, tie = tensor._data, tensor._alias, None, None
        if alias is None:
            output = self._output(data)
        else:
            base = None if alias.base is None else self.name_of(alias.base)
            tie = _Tie(self._memory(alias.cell), alias.view, alias.limit, base, alias.base_view)
            view = alias.view
            while view is not None:
                self.is_replayable &= not view.indices
                view = view.parent
        is_outdated = type(data) is Outdated
        self._places.append(_Place(name, tensor._spec, tensor._strides, output, is_outdated, tie))

    def _memory(self, cell: Cell) -> int:
        if cell not in self._numbers:
            if (feed := _feed_on(cell)) is not None:
                memory = _Memory(feed, None, cell.spec)
            else:
                origin = cell.origin and cell.origin()
                is_outdated = type(cell.data) is Outdated
                number = self._memory(origin) if origin else None
                memory = _Memory(None, self._output(cell.data), cell.spec, is_outdated, number)
            self._numbers[cell] = len(self._memories)
            self._memories.append(memory)
        return self._numbers[cell]

    def _note_changes(self) -> None:
        # Entries of state dicts come first, since a write to their model outdates them.
        cells = [cell for cell in self._tracer.cells.values() if cell.is_written]
        written = [(cell.real.origin is None, cell.position or 0, cell.data) for cell in cells]
        twins = sorted(self._tracer.changed_twins.items())
        for position, twin in twins:
            has_cell = twin._alias and isinstance(twin._alias.cell, TwinCell)
            if not (twin.is_rebound or has_cell) and twin._data is not twin.first:
                written.append((True, position, twin._data))
        self.writes = [(position, self._output(data)) for _, position, data in sorted(written)]
        for position, twin in twins:
            alias = twin._alias
            if twin.is_rebound:
                self._note_place(position, twin)
            if twin._edge is not twin.first_edge and (not alias or alias.base is None):
                self._edges.append((position, twin._edge))
            elif twin.is_switched:
                self._switches.append((position, twin._requires_grad))
            if twin.has_own_grad:
                gradient = twin._grad
                self.grads.append((position, None if gradient is None else self.name_of(gradient)))

    def plain_places(self) -> list[tuple[int, Spec, Strides]] | None:
        """Each placeholder's output, if the call does no more than to make tensors of those."""
        changes = self.changes_state or self._switches or self._edges or self._memories
        if changes or any(place.is_outdated for place in self._places):
            return None
        return [(p.output, p.spec, p.strides) for p in self._places if p.output is not None]

    def blanks(self) -> list[Tensor]:
        """Tensors to take the place of the placeholders, in a call that has made none."""
        return [object.__new__(Tensor) for place in self._places if place.name < 0]

    def carry_out(
        self,
        arrays: Sequence[Array],
        reals: Sequence[Tensor],
        made: Sequence[Tensor],
        saved: Any,
        sizes: Sizes,
    ) -> None:
        """`reals` are the tensors behind the feeds. `made` become real too."""
        tensors = [*reals, *reversed(made)]
        places = [_place_at(each, sizes) for each in self._places] if sizes else self._places
        for tensor in made:
            tensor._call = tensor._edge = tensor._alias = None
            tensor._requires_grad = False
        for position, output in self.writes:
            store(reals[position], arrays[output])
        cells = self._cells(arrays, reals)
        for place in places:
            _put(tensors[place.name], place, arrays, cells)
        for name, requires_grad in self._switches:
            tensors[name].requires_grad_(requires_grad)
        if self._edges:
            self._link_histories(tensors, saved)
        for place in places:
            if place.tie and place.tie.base is not None:
                alias_of(tensors[place.name]).set_base(tensors[place.tie.base], place.tie.base_view)
        for name, gradient in self.grads:
            tensors[name]._grad = None if gradient is None else tensors[gradient]

    def _cells(self, arrays: Sequence[Array], reals: Sequence[Tensor]) -> list[Cell]:
        cells: list[Cell] = []
        for feed, output, spec, is_outdated, origin in self._memories:
            if feed is not None:
                cells.append(alias_of(reals[feed]).cell)
                continue
            assert output is not None
            spec = spec.with_shape(arrays[output].shape)
            cells.append(Cell(Outdated(arrays[output]) if is_outdated else arrays[output], spec))
            if origin is not None:
                cells[origin].add_entry(cells[-1])
        return cells

    def _link_histories(self, tensors: Sequence[Tensor], saved: Any) -> None:
        outer = self.history.taped(tensors, saved) if self.history else lambda _: None
        for name, inner in self._edges:
            tensor, source = tensors[name], outer(inner)
            if name >= 0:
                tensor._take_history(tensor._snapshot() if source is None else source)
            elif source is not None:  # a hook from `retain_grad` stays on the inner edge
                tensor._edge, tensor._requires_grad = source._edge, True


def _feed_on(cell: Cell) -> int | None:
    """A feed whose memory the cell stands for."""
    if isinstance(cell, TwinCell):
        if cell.position is None:
            cell.data  # noqa: B018  # which makes it one
        return cell.position
    owner = cell.owner and cell.owner()
    return owner.position if isinstance(owner, Twin) and not owner.is_rebound else None


def _place_at(place: _Place, sizes: Sizes) -> _Place:
    """With numbers for its Dims."""
    spec, strides, tie = sizes.of(place.spec), place.strides, place.tie
    if strides and spec is not place.spec:
        strides = resized(spec.shape, strides)
    if tie is not None:
        views: dict[int, View | None] = {id(None): None}
        for view in (*path(tie.base_view), *path(tie.view)):
            if id(view) not in views:
                attrs = {name: sizes.of(value) for name, value in view.attrs.items()}
                parent, shape = views[id(view.parent)], sizes.of(view.shape)
                is_same = parent is view.parent and (attrs, shape) == (view.attrs, view.shape)
                new = view._replace(parent=parent, attrs=attrs, shape=shape)
                views[id(view)] = view if is_same else new
        tie = tie._replace(view=views[id(tie.view)], base_view=views[id(tie.base_view)])
    return place._replace(spec=spec, strides=strides, tie=tie)


def _put(tensor: Tensor, place: _Place, arrays: Sequence[Array], cells: Sequence[Cell]) -> None:
    if place.name >= 0 and tensor._alias:
        tensor._alias.cell.outdate_entries()
    tensor._spec = place.spec
    if place.strides is not tensor._strides:
        tensor._strides = place.strides
    if place.tie is not None:
        join(tensor, Alias(cells[place.tie.memory], place.tie.view, place.tie.limit))
    else:
        assert place.output is not None
        array = arrays[place.output]
        tensor._data = Outdated(array) if place.is_outdated else array
