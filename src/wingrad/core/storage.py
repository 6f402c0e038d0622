"""Memory with an owner, who knows whether it is shared, donated or packed.

Kernels see only arrays, and take it for granted that an array never changes. A `Storage` lends its
memory out as one array, the lease, which every view of it keeps alive. So any such array leads
back to the storage, and once the lease has died, no tape, snapshot, NumPy view or other thread can
see the memory any more: it may be written over.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from wingrad.core.device_array import DeviceArray
from wingrad.core.op import Array

LEAST_DONATED = 1 << 16  # elements; to copy fewer takes less time than to donate them


class Storage:
    """Owns `memory`, a NumPy or a device array.

    is_exclusive: nothing else holds `memory`, so it can be donated between leases.
    is_shared: it may change at any time, as another library or a graph's next run writes to it.
    """

    __slots__ = ("_lease", "derived", "is_donated", "is_exclusive", "is_shared", "memory")

    def __init__(self, memory: Any, *, is_exclusive: bool = False, is_shared: bool = False) -> None:
        self.memory, self.is_exclusive, self.is_shared = memory, is_exclusive, is_shared
        self.is_donated = False  # to the op that is running, whose result may take its place
        self.derived: dict[Hashable, Any] = {}  # from the present values, such as packed weights
        self._lease: Callable[[], Array | None] = type(None)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self.memory.__array_interface__  # type: ignore[no-any-return]

    def lend(self) -> Array:
        lease: Any = self._lease()
        if lease is None:
            is_on_device = isinstance(self.memory, DeviceArray)
            lease = self.memory.leased_from(self) if is_on_device else np.asarray(self)
            self._lease = weakref.ref(lease)
        return lease  # type: ignore[no-any-return]

    def is_lent(self) -> bool:
        return self._lease() is not None

    def donate(self) -> Array:
        """`lend`, and if no earlier lease is alive, let the next op write over the memory."""
        if self.is_exclusive and not self.is_lent():
            self.is_donated = True
            self.derived.clear()
        return self.lend()


class Dormant:
    """Stands for an array that may have been freed, since its packed form holds the same values.

    A graph that reads only that form takes this in the array's place.
    """

    def __init__(self, lease: Array, restore: Callable[[], Array]) -> None:
        storage = lender_of(lease)
        assert storage is not None
        self.derived, self._restore, self._lease = (
            storage.derived.copy(),
            restore,
            weakref.ref(lease),
        )

    def wake(self) -> Array:
        lease = self._lease()
        if lease is None:
            storage = Storage(self._restore())
            storage.derived |= self.derived
            self._lease = weakref.ref(lease := storage.lend())
        return lease


def awake(weight: Array | Dormant) -> Array:
    return weight.wake() if isinstance(weight, Dormant) else weight


def owner_of(array: Array) -> Array:
    """The array of which `array` is a view, or itself."""
    while isinstance(array.base, (np.ndarray, DeviceArray)):
        array = array.base
    return array


def lender_of(array: Any) -> Storage | None:
    """The storage whose very lease `array` is."""
    lender = array.memory if isinstance(array, DeviceArray) else array.base
    return lender if type(lender) is Storage else None


def storage_of(array: Array) -> Storage | None:
    """None for most arrays: memory gets a storage only when there is something to know of it."""
    return lender_of(owner_of(array))


def stored(array: Array) -> Array:
    """`array` as the lease of a storage, which can then keep what is derived from it."""
    return array if lender_of(array) or is_shared(array) else Storage(array).lend()


def exclusive(array: Array) -> Array:
    """Takes a new array over, so that it can be donated later."""
    return Storage(array, is_exclusive=True).lend()


def shared(array: Array) -> Array:
    """`array`, known as memory that may change at any time."""
    return Storage(array, is_shared=True).lend()


def is_shared(array: Array) -> bool:
    return (storage := storage_of(array)) is not None and storage.is_shared


def is_donated(array: Array) -> bool:
    return (storage := storage_of(array)) is not None and storage.is_donated


def private(array: Array) -> Array:
    """`array`, or a copy if it is shared."""
    return array.copy(order="K") if is_shared(array) else array


def writable(array: Any) -> Any:
    """For a result that differs little from `array`: the array if it is donated, else a copy."""
    return array if is_donated(array) else array.copy(order="K")


def apart_from(target: Array, array: Array) -> Array:
    """`array`, or a copy if it is a view of `target`, which could then not be donated."""
    storage = storage_of(target)
    return array.copy(order="K") if storage and storage_of(array) is storage else array


def overwriting(arrays: Any, key: Any, compute: Callable[[], Any]) -> Any:
    """`compute()`, with `arrays[key]` donated: its memory, or a copy if anything else holds it."""
    storage = lender_of(arrays[key])
    try:
        if storage is not None and storage.is_exclusive:
            arrays[key] = None
            arrays[key] = storage.donate()
        if storage is None or not storage.is_donated:
            storage = Storage(arrays[key].copy(order="K"), is_exclusive=True)
            arrays[key] = storage.donate()
        return compute()
    finally:
        if storage is not None:
            storage.is_donated = False


def packed_weights(
    weight: Array, form: Hashable, pack: Callable[[Array], Any], will_recur: bool = False
) -> Any:
    """`pack(weight)`, which its storage keeps if it `will_recur`, or else from the second use.

    In training every array of weights is used once, and holding its packed form until the
    optimiser replaces it would only cost memory.
    """
    storage = lender_of(weight)
    if storage is None or storage.is_shared:
        return pack(weight)
    packed = storage.derived.get(form)
    if packed is None:
        packed = pack(storage.memory)  # a view of the lease would keep that alive for good
        storage.derived[form] = packed if will_recur or form in storage.derived else None
    return packed
