"""Wingrad's public names, found by importing it and walking each `__all__`.

Reading the source would miss those that are imported on first use or made by a factory.
"""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

from wingrad.core import keywords

Kind = Literal["module", "class", "function", "method", "property", "data"]
TENSOR = "wingrad.Tensor"


@dataclass(eq=False)
class Name:
    """One way to spell a public object, such as `wingrad.nn.Conv2d`."""

    path: str
    value: Any
    kind: Kind
    members: list[Name] = field(default_factory=list)
    bases: list[Name] = field(default_factory=list)  # the public ones, the nearest first
    original: Name | None = None  # of an alias
    is_override: bool = False
    takes_self: bool = False

    def __post_init__(self) -> None:
        # A function and its method get `out=` and `axis=` from two wrappers, but are one thing.
        while getattr(self.value, "__globals__", None) is vars(keywords):
            self.value = self.value.__wrapped__

    @property
    def last(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def doc(self) -> str:
        """Its own docstring: not an inherited one, nor the signature that a dataclass is given."""
        if self.kind == "data":
            return ""
        is_routine = inspect.isroutine(self.value) or self.kind == "property"
        text = self.value.__doc__ if is_routine else vars(self.value).get("__doc__")
        return "" if not text or text.startswith(f"{self.last}(") else inspect.cleandoc(text)

    @property
    def home(self) -> str:
        """The module that defines it. A function's `__module__` may be that of its factory."""
        if self.kind == "module":
            return str(self.value.__name__)
        defined = self.value.fget if isinstance(self.value, property) else self.value
        if self.kind == "method":
            defined = inspect.unwrap(self.value)
        named = getattr(defined, "__module__", None) or self.path.rpartition(".")[0]
        return _bindings().get(id(self.value), (named,))[0]

    def walk(self) -> Iterator[Name]:
        yield self
        for member in self.members:
            yield from member.walk()


@cache
def surface() -> Name:
    """The package, with all that it makes public beneath it."""
    root = _name("wingrad", import_module("wingrad"))
    _mark_aliases(root, "module")
    _mark_aliases(root, "class")
    classes = {n.value: n for n in root.walk() if n.kind == "class" and not n.original}
    for value, name in classes.items():
        name.bases = [classes[base] for base in value.__mro__[1:] if base in classes]
        name.members = list(_members(name))
    _mark_aliases(root, "function", "method")
    return root


def _is_ours(value: Any) -> bool:
    owner = value.__name__ if inspect.ismodule(value) else value.__module__
    return bool(owner.partition(".")[0] == "wingrad")


def _name(path: str, value: Any) -> Name:
    if isinstance(value, ModuleType):
        keys = value.__all__ if _is_ours(value) else []
        return Name(path, value, "module", [_name(f"{path}.{k}", getattr(value, k)) for k in keys])
    if inspect.isclass(value):
        return Name(path, value, "class")
    is_function = callable(value) and type(value).__module__ != "typing"
    return Name(path, value, "function" if is_function else "data")


def _members(owner: Name) -> Iterator[Name]:
    """A class's methods and properties, but for those that a public base class has to show."""
    bases = [base.value for base in owner.bases]
    for key in dir(owner.value):
        definer = next((each for each in owner.value.__mro__ if key in vars(each)), object)
        if key.startswith("_") or not _is_ours(definer):
            continue
        if any(issubclass(base, definer) for base in bases):
            continue
        value, path = vars(definer)[key], f"{owner.path}.{key}"
        # What a layer's `forward` computes is what its class's docstring says.
        is_override = key == "forward" or any(hasattr(base, key) for base in bases)
        if isinstance(value, property | cached_property):
            yield Name(path, value, "property", is_override=is_override)
        elif inspect.isroutine(method := getattr(owner.value, key, None)):
            takes_self = not isinstance(value, staticmethod | classmethod)
            yield Name(path, method, "method", is_override=is_override, takes_self=takes_self)


@cache
def _bindings() -> dict[int, tuple[str, str]]:
    """The module and the name that each function or class was first bound to, by its `id`.

    A module enters `sys.modules` anew when it has run, and so after those that it imports from.
    """
    first: dict[int, tuple[str, str]] = {}
    for path, module in list(sys.modules.items()):
        if path.partition(".")[0] == "wingrad":
            for key, value in vars(module).items():
                first.setdefault(id(value), (path, key))
    return first


def _mark_aliases(root: Name, *kinds: Kind) -> None:
    spellings = defaultdict(list)
    for name in root.walk():
        if name.kind in kinds:
            # Classes that share a private base each show its methods. Tensor's may be functions.
            owner = name.path.rpartition(".")[0]
            scope = owner if name.kind == "method" and owner != TENSOR else None
            spellings[id(name.value), scope].append(name)
    for names in spellings.values():
        original, *aliases = sorted(names, key=_rank)
        for alias in aliases:
            alias.original, alias.members = original, []


def _rank(name: Name) -> tuple[int, ...]:
    """Of an object's spellings, the lowest is the original."""
    parent = name.path.rpartition(".")[0]
    if name.kind == "module":
        return (name.path != name.home,)
    return (
        name.kind == "method",
        name.last != _bindings().get(id(name.value), ("", name.last))[1],
        parent != "wingrad.nn.functional",  # where programs find `conv2d`, which `wg` has too
        parent.count("."),
        not name.home.startswith(parent),
    )
