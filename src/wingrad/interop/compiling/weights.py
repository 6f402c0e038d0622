"""Which weights a segment keeps, for each of the models that call it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch

from wingrad.graph.running.executor import Executable
from wingrad.interop.compiling.watching import Weights, watch

_MOST_CHANGES = 3  # in successive calls; after these, it costs less not to keep a weight
_FIRST_RETRY = 16  # the call at which those that are not kept are tried again; it then doubles


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is a parameter, or a buffer that Dynamo has found in a module."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


class Model:
    """What a segment holds for one model. It does not keep the weights themselves alive."""

    def __init__(self, positions: Sequence[int], weights: Weights) -> None:
        self.executables = WeakKeyDictionary[Any, Executable]()  # each holds its packs
        self._positions, self._weights = positions, weights
        self._calls, self._retry, self._changes = 0, _FIRST_RETRY, 0

    def weights(self, inputs: Sequence[Any]) -> Weights:
        old, self._calls = self._weights, self._calls + 1
        retries = self._calls >= self._retry and len(old.positions) < len(self._positions)
        if retries:
            self._retry = 2 * self._calls
        elif old.hold_for(inputs):
            self._changes = 0
            return old
        watched = watch(self._positions if retries else old.arrays, inputs)
        same = {at: each for at, each in watched.items() if each.array is old.arrays.get(at)}
        self._changes = self._changes + 1 if len(same) < len(watched) else 0
        self._weights = new = Weights(same if self._changes >= _MOST_CHANGES else watched, inputs)
        if new.positions != old.positions:
            self.executables.clear()
        return new


class Models:
    """Dynamo calls one graph for all the models, or all the layers, that run the same code."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._by_storage = WeakKeyDictionary[Any, dict[int, Model]]()
        self._strangers = 0  # successive calls by a new model, when all earlier ones had died
        self.without_weights = Model((), Weights({}, ()))

    def find(self, inputs: Sequence[Any]) -> Model:
        """A model is known by the memory of its first weight, and is forgotten when that dies."""
        if not self._positions:
            return self.without_weights
        first, are_all_dead = inputs[self._positions[0]], not self._by_storage
        models = self._by_storage.setdefault(first.untyped_storage(), {})
        if model := models.get(offset := first.storage_offset()):
            self._strangers = 0
            return model
        self._strangers = self._strangers + 1 if are_all_dead else 0
        kept = watch(self._positions if self._strangers <= _MOST_CHANGES else (), inputs)
        return models.setdefault(offset, Model(self._positions, Weights(kept, inputs)))
