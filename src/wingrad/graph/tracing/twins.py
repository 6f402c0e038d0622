"""What stands for real tensors, and for the memory that they share, while a call is recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import ref

from wingrad.core.outdated import Outdated, thawed
from wingrad.core.tensor import Tensor, wrap
from wingrad.core.views import Alias, Cell
from wingrad.graph.ir import Value


class _TiedOnDemand:
    def __get__(self, twin: Twin, owner: type) -> Any:
        if twin.find_cell is None:
            return None
        twin.find_cell()
        return twin._alias


class Twin(Tensor):
    """Takes the reads and writes of `original`, which stays as it is until the call has run."""

    original: Tensor
    position: int  # among the call's feeds
    first: Value
    first_edge: Any = None
    is_rebound = False
    is_switched = False  # by `requires_grad_`
    has_own_grad = False
    is_stand_in = False  # it is the leaf behind the twin of a tensor that has a history
    find_cell: Callable[[], object] | None = None
    _alias: Any = _TiedOnDemand()

    def forget(self) -> None:
        """The tape of a result holds its leaves, and must not keep real tensors alive by them."""
        self.original = self.find_cell = self._alias = self._grad = None  # type: ignore[assignment]
        if self.first_edge:
            self.first_edge[0].forget()


Twin.__name__ = "Tensor"  # as error messages should call it


class TwinCell(Cell):
    """The whole values become an input only if a write needs them.

    So a function can take a different slice of a large tensor at each call.
    """

    __slots__ = ("_capture", "first", "position", "real")

    def __init__(self, real: Cell, capture: Callable[[Tensor], Twin]) -> None:
        super().__init__(None, real.spec)
        del self.data
        self.real, self._capture = real, capture
        self.first: Value | None = None
        self.position: int | None = None  # of a feed that is on the real cell

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        whole = wrap(self.real.data, self.spec)
        whole._alias = Alias(self.real)
        self.real.admit(whole)
        return self._capture(whole)._data

    @property
    def is_written(self) -> bool:
        return self.first is not None and thawed(self.data) is not self.first

    def link_to(self, origin: TwinCell) -> None:
        """For an entry of a state dict."""
        if origin.is_written:
            self.replace(Outdated(self.data))
        else:
            origin.add_entry(self)

    def take_in(self, twin: Twin, real: Alias) -> None:
        alias = twin._alias = Alias(self, real.view, real.limit)
        if real.base is not None:
            alias.base, alias.base_view = real.base, real.base_view
            alias.base_history = real.base_history
        if self.first is None and real.view is None:
            self.data, self.first = twin._data, thawed(twin._data)
            self.owner, self.position = ref(twin), twin.position
        elif self.position is None:
            self.position = twin.position
        if self.first is not None and (self.is_written or type(self.data) is not type(twin._data)):
            del twin._data  # it is behind
        else:
            self.admit(twin)
