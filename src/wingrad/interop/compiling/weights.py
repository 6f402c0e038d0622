"""Knowing that a weight has not changed, so that what was folded and packed from it still holds.

A tensor's version counter misses fused optimisers, `.data` and batch norms' averages. PyTorch's
copy-on-write misses nothing: a storage loses that mark as soon as anything asks to write to it, and
while it has no other owner that costs no copy. A weight that cannot be marked, or that something
outside PyTorch may write to, is read afresh in each call.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from wingrad.core.op import Array
from wingrad.core.storage import stored
from wingrad.graph.running.executor import Executable
from wingrad.interop.tensors import as_array

_MOST_CHANGES = 3  # in successive calls; after these, it costs less not to keep a weight

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is a parameter, or a buffer that Dynamo has found in a module."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


class _Marks:
    """Several segments may watch a storage, and each must see when another renews its mark."""

    def __init__(self) -> None:
        self.count = 0
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def number_of(self, tensor: torch.Tensor) -> int | None:
        """One that stands until the tensor is written to, or None if that cannot be told."""
        storage = tensor.untyped_storage()
        if _is_marked(tensor) and storage in self._numbers:
            return self._numbers[storage]
        # A storage that NumPy has seen, or that came from outside, cannot be resized.
        if not storage.resizable() or storage.is_shared() or not tensor.numel():
            return None
        torch._lazy_clone(tensor.detach())
        self.count += 1
        number = self._numbers[storage] = self.count
        return number


_marks = _Marks()


class _Kept(NamedTuple):
    array: Array  # programs know a weight's values by the identity of this
    identity: tuple[Any, ...]


class WeightSet:
    """The tensors that one model brings to a segment."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.kept = frozenset(positions)
        self.executables: dict[Any, Executable] = {}  # each holds what it has packed
        self._known: dict[int, _Kept] = {}
        self._arrays: dict[int, Array] = {}
        self._seen: tuple[Any, ...] | None = None
        self._changes = 0

    def arrays(self, inputs: Sequence[Any]) -> dict[int, Array]:
        """Those of the weights that are kept, by position. Each is new if its values may be."""
        tensors = [*map(inputs.__getitem__, self._arrays)]
        if self._seen == (_marks.count, *map(_address, tensors)) and all(map(_is_marked, tensors)):
            self._changes = 0
            return self._arrays
        known, changed = {}, set()
        for at in sorted(self.kept):
            tensor, old = inputs[at], self._known.get(at)
            if (number := _marks.number_of(tensor)) is None:
                continue
            identity = number, _address(tensor), tensor.shape, tensor.stride()
            if old is None or old.identity != identity:
                changed |= {at} if old else set()
                old = _Kept(stored(np.asarray(as_array(tensor))), identity)
            known[at] = old
        self._changes = self._changes + 1 if changed else 0
        if self._changes >= _MOST_CHANGES:
            known = {at: each for at, each in known.items() if at not in changed}
        if known.keys() != self.kept:
            self.kept, self.executables = frozenset(known), {}
        self._known, self._arrays = known, {at: each.array for at, each in known.items()}
        self._seen = _marks.count, *(_address(inputs[at]) for at in known)
        return self._arrays


class WeightSets:
    """Dynamo calls one graph for all the models, or the layers, that run the same code."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._sets: dict[int, tuple[WeightSet, Any]] = {}
        self._none = WeightSet(())

    def find(self, inputs: Sequence[Any]) -> WeightSet:
        if not self._positions or not is_weight(first := inputs[self._positions[0]]):
            return self._none
        key, sets = id(first), self._sets
        if key not in sets:
            sets[key] = (
                WeightSet(self._positions),
                weakref.ref(first, lambda _: sets.pop(key, None)),
            )
        return sets[key][0]
