"""Tensors that share memory, over ops that are pure.

A tensor and its views hold one `Cell`, and each knows the ops that lead to it from there. A write
goes back through those ops (`ops/writes.py`) and replaces the cell's values. That leaves the other
tensors behind, and each derives itself again when it is next read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property, partial
from typing import Any, NamedTuple, cast
from weakref import ref

from numpy import asarray, ndarray

from wingrad.core import observation
from wingrad.core.dispatch import apply, dispatch
from wingrad.core.locks import write_lock
from wingrad.core.mode import Symbol, grad_mode, mode, recording
from wingrad.core.op import Kernel, Op, plan
from wingrad.core.outdated import Outdated, thawed
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import Dormant, Storage, lender_of
from wingrad.core.strides import Strides
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor, placed, register_method, wrap
from wingrad.core.watches import end_watches
from wingrad.errors import DTypeError

# For two like ops in a row: the attributes of one that does both, given the first's input shape.
MERGES: dict[Op, Callable[[Shape, dict[str, Any], dict[str, Any]], dict[str, Any] | None]] = {}
_SHORT_PATH = 3
# A constructor written in Python would take a tenth of a view's time.
_new_object, _new_tuple = object.__new__, tuple.__new__


class View(NamedTuple):
    """The last op on the way from a cell to a tensor. None stands for the cell's whole values."""

    parent: View | None
    op: Op
    attrs: dict[str, Any]
    indices: tuple[Tensor, ...] = ()
    shape: Shape = ()  # of the parent
    depth: int = 0

    def merged(self) -> View:
        """In one step with its parent if it can be, so that `x = x[1:]` in a loop stays quick."""
        parent = self.parent
        if self.depth <= _SHORT_PATH or parent is None or parent.op is not self.op:
            return self
        attrs = (
            MERGES[self.op](parent.shape, parent.attrs, self.attrs) if self.op in MERGES else None
        )
        return self if attrs is None else parent._replace(attrs=attrs)

    def of(self, parent: Tensor) -> Tensor:
        return apply(self.op, parent, *self.indices, **self.attrs)


def path(view: View | None, start: View | None = None) -> list[View]:
    """The steps that lead from `start` to `view`."""
    steps = []
    while view is not start and view is not None:
        steps.append(view)
        view = view.parent
    return steps[::-1]


def follow(tensor: Tensor, steps: Iterable[View]) -> Tensor:
    for step in steps:
        tensor = step.of(tensor)
    return tensor


class Cell:
    """The values that several tensors share."""

    __slots__ = (
        "__weakref__",
        "_entries",
        "_members",
        "data",
        "dormant",
        "origin",
        "owner",
        "spec",
    )

    def __init__(self, data: Any, spec: Spec, owner: Tensor | None = None) -> None:
        self.data, self.spec = data, spec
        self.dormant: Dormant | None = None  # in place of `data`, until that is read
        self.owner = None if owner is None else ref(owner)  # what a recorder knows the cell by
        self.origin: ref[Cell] | None = None  # for an entry of a state dict: the model's cell
        # Weak sets that prune themselves, as a new object soon takes a dead one's place.
        self._members: dict[int, ref[Tensor]] = {}  # those that are not behind
        self._entries: dict[int, ref[Cell]] = {}

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        with write_lock:
            if self.dormant is not None:  # or another thread has been here first
                self.data, self.dormant = self.dormant.wake(), None
            return object.__getattribute__(self, "data")

    def rest(self, dormant: Dormant) -> None:
        """Let go of the values, for which `dormant` stands."""
        with write_lock:
            self._leave_members_behind()
            self.dormant = dormant
            del self.data

    def whole(self) -> Tensor:
        return placed(self.data, self.spec)

    def admit(self, tensor: Tensor) -> None:
        self._members[id(tensor)] = ref(tensor)

    def add_entry(self, entry: Cell) -> None:
        entry.origin, self._entries[id(entry)] = ref(self), ref(entry)

    def replace(self, data: Any, writer: Cell | None = None) -> None:
        """Give all members new values. `writer` is the entry through which they came, if any."""
        with write_lock:
            self._leave_members_behind()  # first, so that a Ctrl-C leaves none of them stale
            if data is not self.data:
                if self._entries:
                    self.outdate_entries(writer)
                self.data = data
            if mode.recorder is not None and self.owner and (owner := self.owner()) is not None:
                mode.recorder.changed(owner)
            if self.origin and (origin := self.origin()):
                origin.replace(data, self)

    def move(self, data: Any) -> None:
        """Hold the same values in other memory."""
        with write_lock:
            self._leave_members_behind()
            self.data, self.dormant = data, None

    def outdate_entries(self, spared: Cell | None = None) -> None:
        for entry in [each() for each in self._entries.copy().values()]:
            if entry is not None and entry is not spared and entry.origin:
                entry.origin = None
                entry.replace(Outdated(thawed(entry.data)))

    def unwatched_storage(self) -> Storage | None:
        """The storage of another library's memory, if a write to it can surprise no one here."""
        storage = lender_of(self.data) if type(self.data) is ndarray else None
        if storage is None or not (storage.is_shared and storage.memory.flags.writeable):
            return None
        self._leave_members_behind()
        try:
            self.data = None  # the lease lives on only if something else holds it
            return None if storage.is_lent() else storage
        finally:
            self.data = storage.lend()

    def _donate(self, donors: list[Storage], may_copy: bool) -> Tensor:
        storage = lender_of(self.data)
        if storage is not None and storage.is_exclusive:
            self._leave_members_behind()
            donors.append(storage)
            try:
                self.data = None  # the lease lives on only if something else holds it
                self.data = storage.donate()
            finally:
                self.data = storage.lend() if self.data is None else self.data
        if not may_copy or (storage is not None and storage.is_donated):
            return self.whole()
        donors.append(Storage(self.data.copy(order="K"), is_exclusive=True))
        return wrap(donors[-1].donate(), self.spec)

    def _leave_members_behind(self) -> None:
        end_watches()
        for key, each in [*self._members.items()]:
            member = each()
            if member is not None and member._alias and member._alias.cell is self:
                vars(member).pop("_data", None)
            self._members.pop(key, None)


def overwrite(
    cells: Sequence[Cell], compute: Callable[..., Sequence[Any]], may_copy: bool = False
) -> None:
    """Give real cells the arrays `compute(*their values)`, in their own memory where it can be.

    Meanwhile, another thread that reads one of their tensors waits. With `may_copy`, memory that
    something else holds is copied first, so that `compute` can always write over what it gets.
    """
    donors: list[Storage] = []
    with write_lock:
        try:
            results = compute(*[cell._donate(donors, may_copy) for cell in cells])
            for cell, result in zip(cells, results, strict=True):
                cell.replace(result)
        finally:
            for storage in donors:
                storage.is_donated = False


class Limit(Enum):
    """Why a write to a tensor may be refused."""

    FOREIGN = (
        "memory that another library owns, which takes no write if it is read-only or on a GPU, in "
        "a traced function, or while a backward pass or .numpy() holds its values; "
        ".clone() it first"
    )
    PIECE = "one of several views from split, chunk or unbind; use indexing, or .clone() it first"
    UNTAPED = "a view that was made under no_grad(); write under no_grad() too, or .clone() it"


class Alias:
    """A tensor's tie to its cell, and to its `base`: the tensor whose history it shares."""

    __slots__ = ("base", "base_history", "base_view", "cell", "limit", "view")

    def __init__(self, cell: Cell, view: View | None = None, limit: Limit | None = None) -> None:
        self.cell, self.view, self.limit = cell, view, limit
        self.base: Tensor | None = None
        self.base_view = view
        self.base_history: object = None  # the one that the tensor's own was derived from

    def set_base(self, base: Tensor, base_view: View | None) -> None:
        self.base, self.base_view = base, base_view
        self.base_history = base._edge or base._requires_grad

    def without_base(self) -> Alias:
        return Alias(
            self.cell,
            self.view and self.view.merged(),
            self.limit if self.limit is Limit.FOREIGN else None,
        )

    def present_base(self) -> Tensor | None:
        """None too if the base has been given other memory since."""
        base = None if self.base is None else self.base._current()
        alias = None if base is None else base._alias
        if alias and alias.base is not None:  # it was reshaped in place, and has left a stand-in
            base = alias.base._current()
            alias = base._alias
        return base if alias and alias.cell is self.cell and alias.view is self.base_view else None

    def catch_up(self, tensor: Tensor) -> Any:
        """Derive the values of `tensor` again, and its history if the base has a new one."""
        with write_lock:
            self.cell.admit(tensor)
            if self.view is None and self.base is None:
                tensor._data = self.cell.data
            elif "_data" not in vars(tensor):  # or another thread has been here first
                is_real = not isinstance(thawed(self.cell.data), Symbol)
                with recording(None if is_real else mode.recorder):
                    self._derive(tensor)
            return tensor._data

    def _derive(self, tensor: Tensor) -> None:
        base = None if self.limit is Limit.UNTAPED else self.present_base()
        if base is None or self.base_history is (base._edge or base._requires_grad):
            tensor._data = follow(self.cell.whole(), path(self.view))._data
            return
        start = follow(self.cell.whole(), path(self.base_view))
        start._take_history(base)
        with grad_mode(True):
            derived = follow(start, path(self.view, self.base_view))
        tensor._take_history(derived)
        self.set_base(base, self.base_view)
        tensor._data = derived._data


def alias_of(tensor: Tensor) -> Alias:
    """Most tensors never share their values, so each gets its cell when it first needs one."""
    alias = tensor._alias
    if alias is None:
        cell = Cell(None, tensor._spec, tensor)
        cell.admit(tensor)
        alias = tensor._alias = Alias(cell)
        cell.data = tensor._data  # last, so that no other thread's write is missed
    return alias


def held(tensor: Tensor) -> Any:
    """Its `_data`, or what stands for that while it is dormant."""
    alias = tensor._alias
    return (alias and alias.view is None and alias.cell.dormant) or tensor._data


class Viewing:
    """What an op that only selects or rearranges elements does to tensors of the spec `x`.

    Working this out takes longer than making the view, so its makers keep one for each signature.
    `strides` gives the result's, once the shape rule has accepted the attributes.
    """

    def __init__(self, op: Op, x: Spec, strides: Callable[[], Strides], **attrs: Any) -> None:
        self.op, self.attrs, self._x = op, attrs, x
        self.spec = cast(Spec, op.output_specs([x], attrs))
        self.strides = strides()

    @cached_property
    def kernel(self) -> Kernel:
        kernel = plan(self.op, self._x, **self.attrs).kernel
        return kernel or partial(self.op.reference, **self.attrs)


def view_of(source: Tensor, viewing: Viewing) -> Tensor:
    """`apply` for such an op."""
    op, attrs, data = viewing.op, viewing.attrs, source._data
    if type(data) is ndarray and not (mode.recorder or mode.journal or observation.observer):
        result = _new_object(Tensor)
        result._data, result._spec = asarray(viewing.kernel(data)), viewing.spec
        if source._requires_grad and op.gradient and mode.grad_enabled:
            tape(op, (source,), (result,), attrs)
    else:
        result, source = dispatch(op, (source,), attrs)[0], source._current()
    tie(result, source, viewing.strides, op, attrs)
    return result


def tie(
    result: Tensor,
    source: Tensor,
    strides: Strides,
    op: Op,
    attrs: dict[str, Any],
    indices: tuple[Tensor, ...] = (),
    limit: Limit | None = None,
) -> None:
    """Make `result`, which `op` gives of `source`, a view of it. An earlier limit comes first."""
    parent = source._alias or alias_of(source)
    before, cell = parent.view, parent.cell
    depth = before.depth + 1 if before else 1
    view = _new_tuple(View, (before, op, attrs, indices, source._spec.shape, depth))
    alias = result._alias = _new_object(Alias)
    if parent.base is None:
        alias.base, alias.base_view = source, before
        alias.base_history = source._edge or source._requires_grad
    else:  # only now may steps merge, since the base must stay on the path
        view = view.merged() if depth > _SHORT_PATH else view
        alias.base, alias.base_view = parent.base, parent.base_view
        alias.base_history = parent.base_history
    if source._requires_grad and not mode.grad_enabled:
        limit = Limit.UNTAPED
    alias.cell, alias.view, alias.limit = cell, view, parent.limit or limit
    if strides is not None:
        result._strides = strides
    cell._members[id(result)] = ref(result)


def join(tensor: Tensor, alias: Alias) -> None:
    """Move `tensor` into the cell of `alias`. It takes its values from there when it is read."""
    with write_lock:
        end_watches()
        if old := tensor._alias:
            old.cell._members.pop(id(tensor), None)
        tensor._alias = alias
        vars(tensor).pop("_data", None)


def share(tensor: Tensor, source: Tensor) -> Tensor:
    """Have `tensor` hold the memory of `source`, and none of its history."""
    alias = alias_of(source).without_base()
    alias.cell.admit(tensor)
    with write_lock:
        if tensor._alias is not None:
            end_watches()
        tensor._data, tensor._spec, tensor._alias = source._data, source._spec, alias
    if source._strides is not tensor._strides:
        tensor._strides = source._strides
    return tensor


def take_memory(tensor: Tensor, source: Tensor) -> None:
    """`share`, for a tensor that is to be trained, and so must be free to change.

    An entry of a state dict must not follow that, and gives its values alone.
    """
    if type(source._data) is Outdated or (source._alias and source._alias.cell.origin):
        source = source.clone()
    share(tensor, source)
    assert tensor._alias is not None
    tensor._alias.limit = None  # a write moves the cell out of another library's memory


@register_method("detach")
def _detach(self: Tensor) -> Tensor:
    """The same memory, off the tape."""
    source = self._current()
    return share(placed(source._data, source._spec), source)


def _set_data(self: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise DTypeError(f".data takes a tensor, not {type(value).__name__}; use wg.tensor()")
    if self.requires_grad and not value.is_floating_point():
        raise DTypeError(f"a tensor that requires a gradient cannot hold {value._spec}")
    tensor, value = self._current(), value._current()
    self._require_recorded(value)
    old, new = tensor._alias, value._alias
    if tensor is value or (old and new and old.cell is new.cell and old.view is new.view):
        return  # as at the end of `p.data -= step`
    if old:
        old.cell.outdate_entries()
    take_memory(tensor, value)
    if mode.recorder is not None:
        mode.recorder.rebound(tensor)


Tensor.data = property(  # type: ignore[assignment, method-assign]
    _detach, _set_data, doc="The same memory, off the tape. Assigning gives this tensor another's."
)


def state_entry(tensor: Tensor, cells: dict[Cell, Cell]) -> Tensor:
    """`tensor` as an entry of a state dict. Those that are made with one `cells` stay tied."""
    source = tensor._current()
    alias = alias_of(source)
    with write_lock:
        if alias.cell not in cells:
            cells[alias.cell] = Cell(alias.cell.data, alias.cell.spec)
            alias.cell.add_entry(cells[alias.cell])
        entry = placed(source._data, source._spec)
        entry._strides, entry._alias = source._strides, alias.without_base()
        entry._alias.cell = cells[alias.cell]
        entry._alias.cell.admit(entry)
    return entry


def is_entry_of(entry: Tensor, tensor: Tensor) -> bool:
    """Whether the first is a current entry of a state dict for the second."""
    own, other = entry._current()._alias, tensor._current()._alias
    if not (own and other and own.cell.origin):
        return False
    return own.cell.origin() is other.cell and own.view is other.view


def restorer(tensor: Tensor) -> Callable[[], None]:
    """What puts `tensor`, and the memory that it shares, back as they are now."""
    tensor = tensor._current()
    alias = alias_of(tensor)
    attributes, data = vars(tensor).copy(), alias.cell.data

    def restore() -> None:
        with write_lock:
            vars(tensor).clear()
            vars(tensor).update(attributes)
            join(tensor, alias)
            alias.cell.replace(data)

    return restore
