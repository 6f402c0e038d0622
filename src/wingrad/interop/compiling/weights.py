"""Knowing that a weight has not changed, so that what was folded and packed from it still holds.

A tensor's version counter misses fused optimisers, `.data` and batch norms' averages. The first of
these ways that applies takes its place, and a weight to which none does is read in each call:

- A parameter is marked as copy-on-write. It loses the mark as soon as anything in PyTorch asks to
  write to it, and as its memory has no other owner, that costs no copy. A buffer is never marked,
  since PyTorch fails to grow marked memory in place.
- A mapped file cannot be marked, but `pages.py` can watch it.
- A small tensor is compared with a copy.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from wingrad.core.op import Array
from wingrad.core.storage import stored
from wingrad.graph.running.executor import Executable
from wingrad.interop.compiling import pages
from wingrad.interop.tensors import as_array

_MOST_CHANGES = 3  # in successive calls; after these, it costs less not to keep a weight
_MOST_COMPARED_BYTES = 32 << 10
_SOLE_OWNERS = 2  # of a storage: its tensor, and the object through which Python asks

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is a parameter, or a buffer that Dynamo has found in a module."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


def _pages_of(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return pages.pages_of(_address(tensor), (last + 1) * tensor.element_size())


class _Way(Enum):
    MARK = auto()
    PAGES = auto()
    COPY = auto()


class _Watched(NamedTuple):
    array: Array  # the same object until the tensor changes, by which programs know its values
    way: _Way


class _Watcher:
    """One for all segments, so that each sees when another renews a mark, and they share packs."""

    def __init__(self) -> None:
        self.marks = 0
        self._numbers = weakref.WeakKeyDictionary[Any, int]()  # of the storages' latest marks
        self._arrays = weakref.WeakValueDictionary[Any, Array]()

    def watch(self, tensor: torch.Tensor, files: Callable[[], list[range]]) -> _Watched | None:
        array = as_array(tensor)
        if not array.size:
            return None
        place = _address(tensor), array.strides
        if isinstance(tensor, torch.nn.Parameter) and (mark := self._mark(tensor)):
            return self._watched(_Way.MARK, (mark, *place), array)
        if not tensor.untyped_storage().resizable():  # or it is PyTorch's own memory
            own = _pages_of(tensor)
            is_mapped = any(own.start in each and own.stop <= each.stop for each in files())
            if is_mapped and pages.are_unwritten([own]):
                return self._watched(_Way.PAGES, place, array)
        if array.nbytes <= _MOST_COMPARED_BYTES:
            return self._watched(_Way.COPY, array.tobytes(), array.copy("K"))
        return None

    def _watched(self, way: _Way, version: Hashable, array: Array) -> _Watched:
        key = version, array.shape, array.dtype
        return _Watched(self._arrays.setdefault(key, stored(array)), way)

    def _mark(self, tensor: torch.Tensor) -> int | None:
        storage = tensor.untyped_storage()
        if _is_marked(tensor) and storage in self._numbers:
            return self._numbers[storage]
        # `.numpy()` makes a storage unresizable for good, and owns it while the array lives.
        is_lent = not storage.resizable() and (
            torch._C._storage_Use_Count(storage._cdata) > _SOLE_OWNERS
        )
        if is_lent or storage.is_shared():
            return None
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # PyTorch has not allocated it
            return None
        self.marks += 1
        self._numbers[storage] = number = self.marks
        return number


_watcher = _Watcher()


class Weights:
    """Those of one model's weights that a segment keeps, as they stand between two changes."""

    def __init__(self, watched: dict[int, _Watched], inputs: Sequence[Any], changes: int) -> None:
        self.arrays = {at: each.array for at, each in watched.items()}  # by position
        self.positions, self.changes = frozenset(watched), changes
        self._marks, self._addresses = _watcher.marks, [_address(inputs[at]) for at in watched]
        self._marked, mapped, copied = (
            [at for at, each in watched.items() if each.way is way] for way in _Way
        )
        self._pages = pages.merged(_pages_of(inputs[at]) for at in mapped)
        self._small = [as_array(inputs[at]) for at in copied]
        self._values = [self.arrays[at].tobytes() for at in copied]

    def hold_for(self, inputs: Sequence[Any]) -> bool:
        return (
            self._marks == _watcher.marks
            and self._addresses == [*map(_address, map(inputs.__getitem__, self.arrays))]
            and all(map(_is_marked, map(inputs.__getitem__, self._marked)))
            and self._values == [*map(np.ndarray.tobytes, self._small)]
            and pages.are_unwritten(self._pages)
        )


class Model:
    """What a segment holds for one of the models that call it."""

    def __init__(self, positions: Sequence[int], inputs: Sequence[Any]) -> None:
        self.executables = weakref.WeakKeyDictionary[Any, Executable]()  # each holds its packs
        self._weights = Weights(_watch(positions, inputs), inputs, changes=0)

    def weights(self, inputs: Sequence[Any]) -> Weights:
        old = self._weights
        if old.hold_for(inputs):
            old.changes = 0
            return old
        watched = _watch([*old.arrays], inputs)
        unchanged = {at: each for at, each in watched.items() if each.array is old.arrays[at]}
        changes = old.changes + 1 if len(unchanged) < len(watched) else 0
        new = Weights(unchanged if changes >= _MOST_CHANGES else watched, inputs, changes)
        if new.positions != old.positions:
            self.executables.clear()
        self._weights = new
        return new


def _watch(positions: Sequence[int], inputs: Sequence[Any]) -> dict[int, _Watched]:
    files = cache(pages.private_file_mappings)
    return {at: found for at in positions if (found := _watcher.watch(inputs[at], files))}


class Models:
    """Dynamo calls one graph for all the models, or all the layers, that run the same code."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._models: dict[int, tuple[Model, object]] = {}

    def find(self, inputs: Sequence[Any]) -> Model:
        """A model is known by its first weight, and is forgotten when that dies."""
        first = inputs[self._positions[0]] if self._positions else self
        key, models = id(first), self._models
        if key not in models:
            lifetime = weakref.ref(first, lambda _: models.pop(key, None))
            models[key] = Model(self._positions, inputs), lifetime
        return models[key][0]
