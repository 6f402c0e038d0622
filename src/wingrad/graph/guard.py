"""Whether a trace still holds: the Python state that it saw, and what it did to that state."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import compress
from operator import getitem, is_not
from typing import Any, NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.graph.bytecode import Names
from wingrad.graph.nested import Structure, flatten
from wingrad.graph.snapshot import ATOMS, Contents, Slot, Snapshot

_ABSENT = object()
_LOGS = (list, deque)


def _same(first: Any, second: Any) -> bool:
    """Whether a function can tell no difference between the two."""
    kind = type(first)
    if first is second or kind is not type(second):
        return first is second
    if kind is tuple:
        return len(first) == len(second) and all(map(_same, first, second))
    if kind is float:
        return first.hex() == second.hex()  # type: ignore[no-any-return]
    return (kind in ATOMS or kind is frozenset) and first == second


def _describe(slot: Slot) -> str:
    is_named = isinstance(slot.key, str) and slot.key != "cell_contents"
    name = repr(slot.key if is_named else slot.name or "a layer")
    return f"{name} was rebound" if isinstance(slot.value, Tensor) else f"{name} changed"


class Store(NamedTuple):
    """A place where the function leaves tensors or plain values, as in `self.hidden = ...`."""

    slot: Slot
    before: Any

    def held(self) -> tuple[list[Any], Structure | None]:
        return flatten(self.slot.container[self.slot.key])

    def put(self, value: Any) -> None:
        self.slot.container[self.slot.key] = value

    def is_as_before(self) -> bool:
        """Apart from which tensors it holds."""
        (leaves, structure), (old_leaves, old_structure) = self.held(), flatten(self.before)
        return structure == old_structure and all(
            isinstance(new, Tensor) if isinstance(old, Tensor) else _same(old, new)
            for old, new in zip(old_leaves, leaves, strict=True)
        )


class Guard:
    """Compares the state before a trace with that after it, and from then on with the present.

    Python runs only while tracing, so what it assigns becomes a `Store`, which each call repeats.
    A trace with any other effect that could change the next result is never reused: the function
    is then traced at every call, which is slow but right.
    """

    def __init__(self, before: Snapshot, after: Snapshot, is_traced: Callable[[Any], bool]) -> None:
        self.stores: list[Store] = []
        self.side_effect: str | None = None
        if any(before.streams.get(key, _ABSENT) != now for key, now in after.streams.items()):
            self.side_effect = "it draws from an iterator, or from Python's or NumPy's random state"
        slots, sizes = dict(after.slots), dict(after.sizes)
        for place, slot in after.slots.items():
            old = before.slots[place].value if place in before.slots else _ABSENT
            if _same(old, slot.value):
                continue
            if old is _ABSENT and place[0] not in before.sizes:
                del slots[place]  # inside something new, whose own slot has changed
                sizes.pop(place[0], None)
            elif any(map(is_traced, flatten(slot.value)[0])):
                self.stores.append(Store(slots.pop(place), old))
                if old is _ABSENT:
                    self.side_effect = _describe(slot)
            elif _is_tally(slot, after.names):
                del slots[place]
                if isinstance(slot.container, _LOGS):
                    sizes.pop(place[0], None)
            elif old is not _ABSENT and _can_be_repeated(slot, before):
                self.stores.append(Store(slots.pop(place), old))
            else:
                self.side_effect = _describe(slot)
        for owner, (container, size) in list(sizes.items()):
            if owner not in before.sizes:
                del sizes[owner]
            elif size < before.sizes[owner][1]:
                self.side_effect = f"a {type(container).__name__} lost an item"
        self._slots = list(slots.values())
        self._containers, self._keys, self._values = (
            [slot[field] for slot in self._slots] for field in range(3)
        )
        self._sized = [container for container, _ in sizes.values()]
        self._sizes = [size for _, size in sizes.values()]

    def broken_by(self) -> str | None:
        """What has changed since the trace, or None. Every call asks, hence no Python loop."""
        if list(map(len, self._sized)) != self._sizes:
            return "a list, a dict or a layer gained or lost an item"
        try:
            present = map(getitem, self._containers, self._keys)
            for slot in compress(self._slots, map(is_not, present, self._values)):
                if not _same(slot.value, slot.container[slot.key]):
                    return _describe(slot)
            return next((_describe(s.slot) for s in self.stores if not s.is_as_before()), None)
        except (AttributeError, LookupError, ValueError):
            return "a variable or an attribute was deleted"

    def watches(self, tensor: Tensor) -> bool:
        return any(value is tensor for value in self._values)

    def undo_stores(self) -> None:
        """After a failure, take back the tensors that will now never have values."""
        for store in reversed(self.stores):
            if store.before is _ABSENT:
                del store.slot.container[store.slot.key]
            else:
                store.put(store.before)


def _is_tally(slot: Slot, names: Names) -> bool:
    """Whether the slot is a count or a log of calls, which the function never reads."""
    if slot.name is None or not (isinstance(slot.container, _LOGS) or type(slot.value) is int):
        return False
    if isinstance(slot.container, dict) and isinstance(slot.key, str) and names.is_tally(slot.key):
        # Other uses of a dict are harmless if each of them spells out its key.
        return names.loads[slot.name] <= sum(names.loads[key] for key in slot.container)
    return names.is_tally(slot.name)


def _can_be_repeated(slot: Slot, before: Snapshot) -> bool:
    """Whether to assign a copy of the value, and whether a later call could want the same one."""
    is_shared = id(slot.value) in before.seen and not isinstance(slot.value, tuple)
    is_count = not before.names.tallied.isdisjoint([slot.key, slot.name])
    if is_shared or is_count or isinstance(slot.container, Contents):
        return False
    return all(type(leaf) in ATOMS for leaf in flatten(slot.value)[0])
