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

Kind = Literal["module", "class", "function", "method", "property", "data"]


@dataclass(eq=False)
class Name:
    """One way to spell a public object, such as `wingrad.nn.Conv2d`."""

    path: str
    value: Any
    kind: Kind
    members: list[Name] = field(default_factory=list)
    original: Name | None = None  # of an alias
    is_override: bool = False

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
    for name in list(root.walk()):
        if name.kind == "class" and _is_ours(name.value):
            name.members = list(_members(name, root))
    _mark_aliases(root)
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


@cache
def _classes(root: Name) -> set[type]:
    return {name.value for name in root.walk() if name.kind == "class"}


def _members(owner: Name, root: Name) -> Iterator[Name]:
    """A class's methods and properties, but for those that a public base class has to show."""
    bases = [base for base in owner.value.__mro__[1:] if base in _classes(root)]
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
            yield Name(path, method, "method", is_override=is_override)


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


def _mark_aliases(root: Name) -> None:
    """Of an object's spellings, the original has its own name and the shortest path."""

    def rank(name: Name) -> tuple[bool, bool, int]:
        own = name.value.__name__ if name.kind == "module" else ""
        own = own.rpartition(".")[2] or _bindings().get(id(name.value), ("", name.last))[1]
        return name.kind == "method", name.last != own.rstrip("_"), name.path.count(".")

    def mark(kinds: set[Kind]) -> None:
        spellings = defaultdict(list)
        for name in root.walk():
            if name.kind in kinds:
                # Two classes that share a private base each show its methods.
                is_member = name.kind == "method" and not name.path.startswith("wingrad.Tensor.")
                spellings[id(name.value), is_member and name.path.rpartition(".")[0]].append(name)
        for names in spellings.values():
            original, *aliases = sorted(names, key=rank)
            for alias in aliases:
                alias.original, alias.members = original, []

    mark({"module"})
    mark({"class"})
    mark({"function", "method"})
