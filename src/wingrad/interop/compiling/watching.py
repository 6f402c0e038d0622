"""Knowing that a weight has not changed, so that what was folded and packed from it still holds.

A tensor's version counter misses fused optimisers, `.data` and batch norms' averages. The first of
these ways that applies takes its place, and a weight to which none does is read in each call:

- A parameter that owns its memory alone is marked as copy-on-write. It loses the mark as soon as
  anything asks to write to it, which costs no copy. Another owner might hold a pointer already. A
  buffer is never marked, since PyTorch fails to grow marked memory in place.
- A mapped file cannot be marked, but `pages.py` can watch it.
- A small tensor is compared with a copy.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from wingrad.core.op import Array
from wingrad.core.storage import stored
from wingrad.interop.compiling import pages
from wingrad.interop.tensors import Memory

_MOST_COMPARED_BYTES = 32 << 10
_SOLE_OWNERS = 2  # of a storage: its tensor, and the object through which Python asks

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr


def _view_of(tensor: torch.Tensor) -> Array:
    """It does not keep the memory alive, and is read only after a call has brought that again."""
    return np.asarray(Memory(tensor))


def _pages_of(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return pages.pages_of(_address(tensor), (last + 1) * tensor.element_size())


class _Way(Enum):
    MARK = auto()
    PAGES = auto()
    COPY = auto()


class Watched(NamedTuple):
    array: Array  # the same object until the tensor changes, by which programs know its values
    way: _Way


class _Watcher:
    """One for all segments, so that each sees when another renews a mark, and they share packs."""

    def __init__(self) -> None:
        self.events = 0  # marks, and deaths of storages, after which an address may be another's
        self._versions = weakref.WeakKeyDictionary[Any, int]()  # by the storage
        self._arrays = weakref.WeakValueDictionary[Any, Array]()

    def watch(self, tensor: torch.Tensor, files: Callable[[], list[range]]) -> Watched | None:
        storage = tensor.untyped_storage()
        if not tensor.numel():
            return None
        if isinstance(tensor, torch.nn.Parameter) and self._mark(tensor, storage):
            way = _Way.MARK
        elif not storage.resizable() and pages.are_the_files(_pages_of(tensor), files()):
            way = _Way.PAGES
        elif tensor.nbytes <= _MOST_COMPARED_BYTES:
            copy = _view_of(tensor).copy("K")
            return self._watched(_Way.COPY, copy.tobytes(), copy)
        else:
            return None
        version = self._versions.get(storage) or self._renew(storage)
        # Only now is the address sure, since another thread's write moves memory that has a clone.
        return self._watched(way, (version, _address(tensor), tensor.stride()), _view_of(tensor))

    def _watched(self, way: _Way, version: Hashable, array: Array) -> Watched:
        key = version, array.shape, array.dtype
        return Watched(self._arrays.setdefault(key, stored(array)), way)

    def _mark(self, tensor: torch.Tensor, storage: Any) -> bool:
        if _is_marked(tensor) and storage in self._versions:
            return True
        if torch._C._storage_Use_Count(storage._cdata) > _SOLE_OWNERS or storage.is_shared():
            return False
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # PyTorch has not allocated it
            return False
        self._renew(storage)
        return True

    def _renew(self, storage: Any) -> int:
        if storage not in self._versions:
            weakref.finalize(storage, self._count_event)
        self._versions[storage] = version = self._count_event()
        return version

    def _count_event(self) -> int:
        self.events = events = next(_numbers)
        return events


_numbers = count(1)
_watcher = _Watcher()


def watch(positions: Iterable[int], inputs: Sequence[Any]) -> dict[int, Watched]:
    """Those of the inputs at these positions that can be watched."""
    files = cache(pages.private_file_mappings)
    return {at: found for at in positions if (found := _watcher.watch(inputs[at], files))}


class Weights:
    """Those of one model's weights that a segment keeps, as they stand between two changes."""

    def __init__(self, watched: dict[int, Watched], inputs: Sequence[Any]) -> None:
        self.arrays = {at: each.array for at, each in watched.items()}  # by position
        self.positions = frozenset(watched)
        self._events, self._addresses = _watcher.events, [_address(inputs[at]) for at in watched]
        self._marked, mapped, copied = (
            [at for at, each in watched.items() if each.way is way] for way in _Way
        )
        self._pages = pages.merged(_pages_of(inputs[at]) for at in mapped)
        self._small = [_view_of(inputs[at]) for at in copied]
        self._values = [self.arrays[at].tobytes() for at in copied]

    def hold_for(self, inputs: Sequence[Any]) -> bool:
        return (
            self._events == _watcher.events
            and self._addresses == [*map(_address, map(inputs.__getitem__, self.arrays))]
            and all(map(_is_marked, map(inputs.__getitem__, self._marked)))
            and self._values == [*map(np.ndarray.tobytes, self._small)]
            and pages.are_unwritten(self._pages)
        )
