"""The attributes of layers and callbacks that a run has changed, which no state dict holds.

A dropout rate that a callback raises is one, and so is a callback's count of bad epochs. Those
that the run has left alone are not saved, so they stay as the resuming script sets them.
"""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, FileError
from wingrad.io import tree
from wingrad.ops.creation import tensor
from wingrad.ops.generator import Generator

Encoded = dict[str, Any]  # by attribute

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
# How to read and to set the state of an object that is restored in place.
_STATES: dict[type, tuple[Any, Any]] = {
    Generator: (Generator.get_state, Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda each: each.bit_generator.state,
        lambda each, state: setattr(each.bit_generator, "state", state),
    ),
}
_STATE_DICT = (lambda each: each.state_dict(), lambda each, state: each.load_state_dict(state))


class Codec:
    """Values as what a file can hold. The trainer's own objects stand there by their names."""

    def __init__(self, known: Mapping[str, object]) -> None:
        self._known, self._names = known, {id(each): name for name, each in known.items()}

    def encode(self, value: Any) -> Any:
        """Raises DTypeError for an object of any other kind, such as a file or a function."""
        if type(value) in _PLAIN:
            return value
        if id(value) in self._names:
            return "known", self._names[id(value)]
        if isinstance(value, Tensor):
            return "tensor", value._snapshot(), value.device.type, value.requires_grad
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return "array", tensor(value), isinstance(value, np.generic)
        if isinstance(value, dict):
            return "dict", [(self.encode(key), self.encode(x)) for key, x in value.items()]
        if type(value) in _COLLECTIONS.values():
            return type(value).__name__, [*map(self.encode, value)], getattr(value, "maxlen", None)
        if type(value) in _STATES or hasattr(type(value), "load_state_dict"):
            return "state", self.encode(_STATES.get(type(value), _STATE_DICT)[0](value))
        raise DTypeError(f"a checkpoint cannot hold a {type(value).__name__}")

    def decode(self, encoded: Any, present: Any = None) -> Any:
        """A container that is `present` is filled in place, as others may hold it too."""
        match encoded:
            case "known", name:
                return self._known[name]
            case "tensor", value, device, requires_grad:
                return value.to(device).clone().requires_grad_(requires_grad)
            case "array", value, is_scalar:
                return value.cpu().numpy()[()] if is_scalar else value.cpu().numpy().copy()
            case "state", state:
                if present is None:
                    raise FileError("an object with a state is missing; make it in on_train_begin")
                _STATES.get(type(present), _STATE_DICT)[1](present, self.decode(state))
                return present
            case "dict", pairs:
                filled = present if isinstance(present, dict) else {}
                items = [(k := self.decode(key), self.decode(x, filled.get(k))) for key, x in pairs]
                filled.clear()
                filled.update(dict(items))
                return filled
            case kind, items, maxlen:
                old = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
                values = [self.decode(x, old.get(number)) for number, x in enumerate(items)]
                if kind == "list" and isinstance(present, list):
                    present[:] = values
                    return present
                return deque(values, maxlen) if kind == "deque" else _COLLECTIONS[kind](values)
        return encoded


def same(first: Any, second: Any) -> bool:
    """Of two things that `tree.flatten` takes. NaN is the same as NaN."""
    (structure, tensors), (other_structure, others) = tree.flatten(first), tree.flatten(second)
    return repr(structure) == repr(other_structure) and all(
        a._data is b._data or (a._spec == b._spec and bool(((a == b) | (a != a) & (b != b)).all()))
        for a, b in zip(tensors.values(), others.values(), strict=True)
    )


class Watch:
    """Follows one object from before `on_train_begin`."""

    def __init__(self, owner: object, codec: Codec, skipped: Collection[str] = ()) -> None:
        self._owner, self._codec, self._skipped = owner, codec, skipped
        self._made = self._begun = self._read()
        self._restored: Mapping[str, bool] = {}

    def _read(self) -> Encoded:
        owner, found = self._owner, {}
        unsaved = getattr(owner, "_non_persistent_buffers_set", ())
        for name in (*getattr(owner, "__dict__", ()), *unsaved):
            if name not in self._skipped:
                with suppress(DTypeError, RecursionError):
                    found[name] = self._codec.encode(getattr(owner, name, None))
        return found

    def begin(self) -> None:
        """After `on_train_begin`."""
        self._begun = self._read()

    def changes(self) -> dict[str, tuple[Any, bool]]:
        """Each with whether it has changed in training, and not only in `on_train_begin`."""
        now = self._read()
        learnt = {
            name for name in now if self._restored.get(name) or _differs(name, self._begun, now)
        }
        return {
            name: (value, name in learnt)
            for name, value in now.items()
            if name in learnt or name in self._restored or _differs(name, self._made, now)
        }

    def restore(self, changes: Mapping[str, tuple[Any, bool]]) -> None:
        """After `begin`. A number that `on_train_begin` alone sets, such as the time, stays new."""
        for name, (value, is_learnt) in changes.items():
            is_new = name in self._begun and _differs(name, self._made, self._begun)
            if is_learnt or not (is_new and type(value) in _PLAIN):
                try:
                    decoded = self._codec.decode(value, getattr(self._owner, name, None))
                except FileError as error:
                    raise FileError(f"{type(self._owner).__name__}.{name}: {error}") from None
                setattr(self._owner, name, decoded)
        self._restored = {name: is_learnt for name, (_, is_learnt) in changes.items()}


def _differs(name: str, before: Encoded, now: Encoded) -> bool:
    return name not in before or not same(before[name], now[name])
