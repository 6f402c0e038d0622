"""The Python state that a function can reach, and on which its trace may therefore depend.

The walk starts at the function, and follows closures, containers, and the globals and attributes
that the code on its way names. Tensors are where it stops: a trace reads those afresh at each call.
"""

from __future__ import annotations

import dataclasses
import random
import sys
from argparse import Namespace
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from io import IOBase
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.graph.bytecode import Names, names_in
from wingrad.graph.libraries import is_library

ATOMS = frozenset({bool, bytes, complex, float, int, str, type(None)})

# Wingrad calls these methods of the user's classes.
_CALLBACKS = frozenset({"backward", "forward", "setup_context", "step", "vjp"})
_CALLBACKS |= {"_call_impl", "_check_input_dim", "_conv_forward", "_ff_block", "_sa_block"}
_NEVER_CALLED = frozenset({"__init__", "__new__", "__repr__", "__str__", "__post_init__"})

_MAPPINGS = (dict, UserDict, ChainMap)
_SEQUENCES = (list, UserList, deque)
_WRAPPERS = (MethodType, BuiltinMethodType, partial, property, staticmethod, classmethod)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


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


class Contents:
    """What has no items to watch, as one item that is equal for equal contents."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, _: object) -> Any:
        owner = self.owner
        if isinstance(owner, np.ndarray):
            return owner.shape, owner.tobytes()
        if isinstance(owner, ContextVar):
            return owner.get(None)
        return frozenset(owner) if isinstance(owner, set) else tuple(owner)


def _position(generator: Any) -> object:
    """Where one of Python's or NumPy's random streams stands."""
    if isinstance(generator, random.Random):
        return object() if isinstance(generator, random.SystemRandom) else generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return repr(generator.get_state() if is_legacy else generator.bit_generator.state)


@cache
def _read_by_wingrad(kind: type) -> frozenset[str]:
    """The attributes that a layer's inherited methods read, by name or as its listed settings."""
    names: set[str] = set()
    for base in kind.__mro__ if getattr(kind, "_shapes_traces", False) else ():
        if is_library(base.__module__):
            members = (getattr(member, "fget", member) for member in vars(base).values())
            names.update(*(m.__code__.co_names for m in members if isinstance(m, FunctionType)))
            names.update(getattr(base, "_shown", ()), getattr(base, "_shown_first", ()))
    if names and dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    return frozenset(names)


class Snapshot:
    """`ran` has the ids of the code that a call has run; other methods are then left out.

    By its name alone, `self.optimizer.step()` could as well be the `step` of the user's trainer.
    """

    def __init__(self, roots: Iterable[object], ran: set[int] | None = None) -> None:
        self._ran = ran
        self.slots: dict[tuple[int, Hashable], Slot] = {}  # by the id of the owner, and the key
        self.sizes: dict[int, tuple[Any, int]] = {}  # of the containers, by id
        self.names = Names()
        # Where the random streams and iterators stand. That matters only if a call moves them.
        self.streams: dict[int, object] = {}
        self.seen: dict[int, object] = {}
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

    @property
    def has_doubtful_methods(self) -> bool:
        """Whether it would help to know which code runs, which slows the tracing."""
        doubtful = self.names.methods | {"step"}
        return any(
            isinstance(s.value, FunctionType) and s.key in doubtful for s in self.slots.values()
        )

    def _add(self, owner: object, container: Any, key: Any, value: Any, name: str | None) -> None:
        self.slots[id(owner), key] = Slot(container, key, value, name)
        if type(value) not in ATOMS:
            self._pending.append((value, name))

    def _is_named(self, owner: object, key: str, value: object) -> bool:
        names = self.names
        if key in names.attributes:
            return key not in ("__dict__", "__class__")
        if isinstance(value, FunctionType) and self._ran and id(value.__code__) not in self._ran:
            return key in ("backward", "vjp")  # which runs later
        if callable(value) or isinstance(value, classmethod):
            is_implicit = key in _CALLBACKS or (key.startswith("__") and key not in _NEVER_CALLED)
            return key in names.methods or is_implicit
        if hasattr(type(owner), "_shapes_traces"):
            return bool(names.reflection) or "getattr" in names.globals
        is_plain = isinstance(owner, SimpleNamespace | Namespace) or not is_library(
            type(owner).__module__
        )
        return is_plain and bool(names.reflection)

    def _visit(self, item: Any, name: str | None) -> None:
        if id(item) in self.seen or type(item) in ATOMS:
            return
        self.seen[id(item)] = item
        if isinstance(item, Tensor):
            self._pending += [(hook, None) for hook in item._hooks or ()]
            if own := {key: value for key, value in vars(item).items() if key[0] != "_"}:
                self._unnamed.append((item, vars(item), own))
        elif isinstance(item, (*_MAPPINGS, *_SEQUENCES, tuple, frozenset, set, np.ndarray)):
            self._visit_container(item, name)
        elif isinstance(item, ContextVar):
            self._add_contents(item, name)
        elif isinstance(item, _GENERATORS):
            self.streams[id(item)] = _position(item)
        elif isinstance(item, Iterator) and not isinstance(item, IOBase):
            self.streams[id(item)] = object()  # it cannot be asked, so it counts as moved
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif isinstance(item, _WRAPPERS):
            parts = ("__func__", "__self__", "func", "args", "keywords", "fget")
            self._pending += [(getattr(item, part, None), name) for part in parts]
        elif isinstance(item, type):
            if not is_library(item.__module__):
                self._unnamed.append((item, _Attributes(item), dict(vars(item))))
                self._pending += [(base, None) for base in item.__bases__]
        elif isinstance(item, ModuleType) and is_library(item.__name__):
            self._visit_library(item)
        else:
            self._visit_object(item)

    def _visit_container(self, item: Any, name: str | None) -> None:
        if isinstance(item, (*_MAPPINGS, *_SEQUENCES)):
            self.sizes[id(item)] = item, len(item)
            for key, value in list(item.items() if isinstance(item, Mapping) else enumerate(item)):
                self._add(item, item, key, value, name)
        elif isinstance(item, tuple | frozenset):
            self._pending += [(value, name) for value in item]
        if isinstance(item, np.ndarray) or (name and isinstance(item, set | OrderedDict)):
            self._add_contents(item, name)
        if not is_library(type(item).__module__):
            self._pending += [(type(item), None), (getattr(item, "__dict__", None), None)]

    def _add_contents(self, item: object, name: str | None) -> None:
        contents = Contents(item)
        self.slots[id(item), Contents] = Slot(contents, None, contents[None], name)

    def _visit_library(self, module: ModuleType) -> None:
        """Of the libraries' state, only the global random streams are watched."""
        if module is np:
            self._unnamed.append((np, vars(np), {"random": np.random}))
        elif module in (random, np.random):
            self._pending.append((module.random, None))

    def _visit_function(self, function: FunctionType) -> None:
        code, is_users = function.__code__, not is_library(function.__globals__.get("__name__"))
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
            for name in names.imports:
                self._visit_import(name, scope.get("__package__"))
            self._pending += [(function.__defaults__, None), (function.__kwdefaults__, None)]
            self._unnamed.append((function, vars(function), dict(vars(function))))

    def _visit_import(self, name: str, package: str | None) -> None:
        for path in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
            if module := sys.modules.get(path):
                self.streams[id(module)] = None  # a call that imports it first is not repeated
                self._pending.append((module, name))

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
        if hasattr(kind, "__slots__") and not is_library(kind.__module__):
            self._unnamed.append((item, _Attributes(item), dict(_slots_of(item))))


def _slots_of(item: object) -> Mapping[str, Any]:
    members = (pair for base in type(item).__mro__ for pair in vars(base).items())
    keys = [key for key, member in members if isinstance(member, MemberDescriptorType)]
    return {key: getattr(item, key) for key in keys if hasattr(item, key)}
