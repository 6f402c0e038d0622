"""The values of attributes as what a file can hold: plain values, and tuples with a tag."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy as np

from wingrad.core.size import Size
from wingrad.core.tensor import Tensor
from wingrad.data.randomness import is_generator, set_state, state_of
from wingrad.errors import DTypeError, FileError
from wingrad.ops.creation import tensor
from wingrad.ops.writes import load

PLAIN = frozenset({type(None), bool, int, float, str})
_NUMBERS = "?bBhHiIlLqQefd"  # the types of NumPy that a tensor has too
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, Size, set, frozenset, deque)}
_DICTS: dict[str, Callable[[], dict[Any, Any]]] = {
    "Counter": Counter,
    "OrderedDict": OrderedDict,
    **{f"defaultdict of {x.__name__}": defaultdict(x).copy for x in (int, float, list, dict, set)},
}


class Codec:
    """known: the trainer's own objects, which stand in the file by their names."""

    def __init__(self, known: Mapping[str, object]) -> None:
        self._known, self._names = known, {id(each): name for name, each in known.items()}
        # Tensors and objects that the script or `on_train_begin` has made. Others may hold them
        # too, as an optimiser does, so they are filled in place. A resumed run finds them by label.
        self._originals: dict[str, Any] = {}
        self._labels: dict[int, str] = {}
        self._place: str | None = None
        self._count = 0

    def encode_original(self, value: Any, place: str) -> Any:
        self._place, self._count = place, 0
        try:
            return self.encode(value)
        finally:
            self._place = None

    def _label(self, value: object) -> str | None:
        if self._place is not None and id(value) not in self._labels:
            label = self._labels[id(value)] = f"{self._place} {self._count}"
            self._originals[label] = value
            self._count += 1
        return self._labels.get(id(value))

    def encode(self, value: Any) -> Any:
        """Raises DTypeError for an object of any other kind, such as a file or a function."""
        if type(value) in PLAIN:
            return value
        if id(value) in self._names:
            return "known", self._names[id(value)]
        if isinstance(value, Tensor):
            settings = value.device.type, value.requires_grad
            return "tensor", self._label(value), value._snapshot(), *settings
        if isinstance(value, np.generic) and value.dtype.char in _NUMBERS:
            return "scalar", value.dtype.name, value.item()
        if isinstance(value, np.ndarray) and value.dtype.char in _NUMBERS:
            return "array", self._label(value), tensor(value)
        if isinstance(value, dict):
            factory = getattr(value, "default_factory", None)
            kind = type(value).__name__ + (
                f" of {factory.__name__}" if type(factory) is type else ""
            )
            return "dict", kind, self._items([*value]), self._items([*value.values()])
        if type(value) in _COLLECTIONS.values():
            return type(value).__name__, self._items([*value]), getattr(value, "maxlen", None)
        label = self._label(value)
        if is_generator(value):
            return "object", label, None, self._state(state_of(value))
        if hasattr(type(value), "load_state_dict"):
            twin = next((n for n, each in self._known.items() if type(each) is type(value)), None)
            return "object", label, twin, self._state(value.state_dict())
        if isinstance(value, SimpleNamespace) or (
            is_dataclass(type(value)) and hasattr(value, "__dict__")
        ):
            return "object", label, None, self.encode(vars(value))
        raise DTypeError(f"a checkpoint cannot hold a {type(value).__name__}")

    def _state(self, state: Any) -> Any:
        """Its tensors are copies, and so no originals."""
        place, self._place = self._place, None
        try:
            return self.encode(state)
        finally:
            self._place = place

    def _items(self, items: list[Any]) -> list[Any]:
        is_plain = PLAIN.issuperset(map(type, items))  # a vocabulary, say, which may be long
        return items if is_plain else [*map(self.encode, items)]

    def decode(self, encoded: Any, present: Any = None) -> Any:
        """A list or a dict that is `present` is filled in place."""
        match encoded:
            case "known", name:
                return self._known[name]
            case "scalar", dtype, value:
                return np.dtype(dtype).type(value)
            case "tensor", label, value, device, requires_grad:
                original, value = self._originals.get(label), value.to(device).clone()
                if not isinstance(original, Tensor):
                    return value.requires_grad_(requires_grad)
                load(original, value)
                return original
            case "array", label, value:
                original, value = self._originals.get(label), value.cpu().numpy()
                if not isinstance(original, np.ndarray) or original.shape != value.shape:
                    return value.copy()
                if original.flags.writeable:
                    original[...] = value
                return original
            case "object", label, twin, state:
                return self._object(self._originals.get(label, present), twin, state)
            case "dict", kind, keys, values:
                filled = present if isinstance(present, dict) else _DICTS.get(kind, dict)()
                pairs = zip(map(self.decode, keys), values, strict=True)
                items = {key: self.decode(value, filled.get(key)) for key, value in pairs}
                filled.clear()
                filled.update(items)
                return filled
            case kind, items, maxlen:
                values = [*map(self.decode, items)]
                if kind == "list" and isinstance(present, list):
                    present[:] = values
                    return present
                return deque(values, maxlen) if kind == "deque" else _COLLECTIONS[kind](values)
        return encoded

    def _object(self, target: Any, twin: str | None, state: Any) -> Any:
        if twin is not None and (target is None or id(target) in self._names):
            target = deepcopy(self._known[twin])  # such as the best model so far
        if is_generator(target):
            set_state(target, self.decode(state))
        elif hasattr(target, "load_state_dict"):
            target.load_state_dict(self.decode(state))
        elif hasattr(target, "__dict__"):
            self.decode(state, vars(target))
        else:
            raise FileError(
                "it held an object that was made in training; make it in on_train_begin"
            )
        return target


def same(first: Any, second: Any) -> bool:
    """Of plain values and tensors, in containers."""
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        if first._data is second._data or first._spec != second._spec:
            return first._data is second._data
        return bool(((first == second) | (first != first) & (second != second)).all())
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return same([*first.items()], [*second.items()])
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        if len(first) != len(second):
            return False
        return all(map(is_, first, second)) or all(map(same, first, second))
    are_plain = not isinstance(first, Tensor) and not isinstance(second, Tensor)
    return first is second or (are_plain and bool(first == second))
