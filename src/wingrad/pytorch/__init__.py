"""The names that PyTorch has, and what to tell a user who asks for one that Wingrad lacks."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import PathFinder
from typing import Any

from wingrad.importing import import_in_turn


def _read(name: str) -> str:
    # pathlib would add a tenth to the time of `import wingrad`.
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


@cache
def _lines() -> dict[str, str]:
    return dict(line.split(" ", 1) for line in _read("names.txt").splitlines())


def names_in(owner: str) -> list[str]:
    """The public names of a module or class, such as "torch.nn" or "torch.Tensor"."""
    return _lines().get(owner, "").split()


def _counterpart(module: str) -> str:
    if module.startswith("wingrad.data.transforms"):
        return module.replace("wingrad.data", "torchvision", 1)
    return module.replace("wingrad.data", "wingrad.utils.data", 1).replace("wingrad", "torch", 1)


@cache
def _advice() -> dict[str, str]:
    import tomllib

    return tomllib.loads(_read("advice.toml"))


def explanation(owner: str, name: str) -> str | None:
    """Why Wingrad's counterpart of `owner` has no `name`, if PyTorch has it."""
    from fnmatch import fnmatchcase

    if name not in names_in(owner):
        return None
    path = f"{owner}.{name}"
    remedy = next(
        remedy
        for patterns, remedy in _advice().items()
        if any(fnmatchcase(path.removeprefix("torch."), each) for each in patterns.split())
    )
    return f"PyTorch has {path}, and Wingrad does not: {remedy}"


def member(module: str, name: str) -> Any:
    """A module's `__getattr__`. It imports a submodule, or says what to use in a name's place."""
    found = sys.modules[module]
    if name.isidentifier() and PathFinder.find_spec(name, vars(found).get("__path__", [])):
        return import_in_turn(f"{module}.{name}")
    if message := explanation(_counterpart(module), name):
        raise AttributeError(message, name=None)
    raise AttributeError(f"module {module!r} has no attribute {name!r}", name=name, obj=found)


def mirror(module: str) -> None:
    """For a module that stands where one of PyTorch's does."""
    namespace = vars(sys.modules[module])
    namespace["__getattr__"] = partial(member, module)
    namespace.setdefault("__path__", [])  # `from module import x` asks the finders only of packages


class _ExplainsImports:
    """The last finder to be asked. An import statement drops the message of an AttributeError."""

    @staticmethod
    def find_spec(module: str, path: Sequence[str] | None, target: object = None) -> None:
        package, _, name = module.rpartition(".")
        is_ours = module.startswith("wingrad.")
        if is_ours and (message := explanation(_counterpart(package), name)):
            raise ModuleNotFoundError(message)


sys.meta_path.append(_ExplainsImports)
