"""The Python state that a function can reach, and on which its trace may therefore depend.

The walk starts at the function, and follows closures, containers, and the globals and attributes
that the code on its way names. Tensors are where it stops: a trace reads those afresh at each call.
"""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.graph.bytecode import Names, names_in

ATOMS = frozenset({bool, bytes, complex, float, int, str, type(None)})

_LIBRARIES = sys.stdlib_module_names | {"numpy", "wingrad"}
# Wingrad calls these methods of the user's classes.
_CALLBACKS = frozenset({"backward", "forward", "setup_context", "step"})
_NEVER_CALLED = frozenset({"__init__", "__new__", "__repr__", "__str__", "__post_init__"})


class Slot(NamedTuple):
    """`container[key]` was `value`."""

    container: Any
    key: Hashable
    value: Any
    name: str | None  # by which the user's code reaches it; None where Wingrad's own reads it


class _Attributes:
    """The attributes of something that has no dict of them, as items."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __getitem__(self, key: str) -> Any:
        owner = self.owner
        return vars(owner)[key] if isinstance(owner, type) else getattr(owner, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self.owner, key, value)


class _Contents:
    """An array or a set, as one item that is equal for equal contents."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, _: None) -> Any:
        owner = self.owner
        return frozenset(owner) if isinstance(owner, set) else (owner.shape, owner.tobytes())


def _is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


@cache
def _read_by_wingrad(kind: type) -> frozenset[str]:
    """The attributes that a layer's inherited methods read."""
    names: set[str] = set()
    for base in kind.__mro__ if getattr(kind, "_shapes_traces", False) else ():
        if _is_library(base.__module__):
            members = (getattr(member, "fget", member) for member in vars(base).values())
            names.update(*(m.__code__.co_names for m in members if isinstance(m, FunctionType)))
    if names and dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    return frozenset(names)


class Snapshot:
    def __init__(self, roots: Iterable[object]) -> None:
        self.slots: dict[tuple[int, Hashable], Slot] = {}  # by the id of the owner, and the key
        self.sizes: dict[int, tuple[Any, int]] = {}  # of the containers, by id
        self.names = Names()
        self._seen: dict[int, object] = {}
        self._codes: set[object] = set()
        self._pending: list[tuple[object, str | None]] = [(root, None) for root in roots]
        # Objects, each with its attributes that no code has named so far.
        self._unnamed: list[tuple[object, Any, dict[str, Any]]] = []
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            for owner, container, attributes in self._unnamed:
                for key in [k for k, v in attributes.items() if self._is_named(owner, k, v)]:
                    self._add(owner, container, key, attributes.pop(key), key)

    def _add(self, owner: object, container: Any, key: Any, value: Any, name: str | None) -> None:
        self.slots[id(owner), key] = Slot(container, key, value, name)
        if type(value) not in ATOMS:
            self._pending.append((value, name))

    def _is_named(self, owner: object, key: str, value: object) -> bool:
        names = self.names
        if key in names.attributes:
            return key not in ("__dict__", "__class__")
        if callable(value) or isinstance(value, classmethod):
            is_implicit = key in _CALLBACKS or (key.startswith("__") and key not in _NEVER_CALLED)
            return key in names.methods or is_implicit
        return "getattr" in names.globals and hasattr(type(owner), "_shapes_traces")

    def _visit(self, item: Any, name: str | None) -> None:
        if id(item) in self._seen or type(item) in ATOMS or isinstance(item, Tensor):
            return
        self._seen[id(item)] = item
        if isinstance(item, dict | list | deque):
            self.sizes[id(item)] = item, len(item)
            for key, value in list(item.items() if isinstance(item, dict) else enumerate(item)):
                self._add(item, item, key, value, name)
        elif isinstance(item, tuple | frozenset):
            self._pending += [(value, name) for value in item]
        elif isinstance(item, set | np.ndarray):
            if name is not None or isinstance(item, np.ndarray):
                contents = _Contents(item)
                self.slots[id(item), None] = Slot(contents, None, contents[None], name)
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif isinstance(item, MethodType | partial | property | staticmethod | classmethod):
            parts = ("__func__", "__self__", "func", "args", "keywords", "fget")
            self._pending += [(getattr(item, part, None), name) for part in parts]
        elif isinstance(item, type):
            if not _is_library(item.__module__):
                self._unnamed.append((item, _Attributes(item), dict(vars(item))))
                self._pending += [(base, None) for base in item.__bases__]
        elif not (isinstance(item, ModuleType) and _is_library(item.__name__)):
            self._visit_object(item)

    def _visit_function(self, function: FunctionType) -> None:
        code, is_users = function.__code__, not _is_library(function.__globals__.get("__name__"))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                contents = cell.cell_contents
                self._add(
                    cell, _Attributes(cell), "cell_contents", contents, name if is_users else None
                )
        if is_users:
            names, scope = names_in(code), function.__globals__
            if code not in self._codes:
                self._codes.add(code)
                self.names.update(names)
            for name in names.globals & scope.keys():
                self._add(scope, scope, name, scope[name], name)
            self._pending += [(function.__defaults__, None), (function.__kwdefaults__, None)]

    def _visit_object(self, item: object) -> None:
        kind: type = type(item)
        self._pending.append((kind, None))
        attributes = getattr(item, "__dict__", None)
        if isinstance(attributes, dict):
            if not isinstance(item, ModuleType):
                self.sizes[id(item)] = attributes, len(attributes)
            unnamed = dict(attributes)
            for key in unnamed.keys() & (_read_by_wingrad(kind) | {"__wrapped__"}):
                self._add(item, attributes, key, unnamed.pop(key), None)
            self._unnamed.append((item, attributes, unnamed))
        if hasattr(kind, "__slots__") and not _is_library(kind.__module__):
            self._unnamed.append((item, _Attributes(item), dict(_slots_of(item))))


def _slots_of(item: object) -> Mapping[str, Any]:
    members = (pair for base in type(item).__mro__ for pair in vars(base).items())
    keys = [key for key, member in members if isinstance(member, MemberDescriptorType)]
    return {key: getattr(item, key) for key in keys if hasattr(item, key)}
