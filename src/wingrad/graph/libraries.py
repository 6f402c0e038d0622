"""Telling the user's code, whose state a trace depends on, from the libraries that it calls."""

from __future__ import annotations

import sys
from functools import cache
from types import FunctionType, ModuleType

_ALWAYS = sys.stdlib_module_names | {"numpy", "wingrad"}


def is_library(module_name: object) -> bool:
    return _is_library(str(module_name).partition(".")[0])


@cache
def _is_library(package: str) -> bool:
    """An installed package counts as the user's code if it is itself written in Wingrad."""
    if package in _ALWAYS:
        return True
    if "-packages" not in str(getattr(sys.modules.get(package), "__file__", "")):
        return False
    modules = (each for name, each in sys.modules.copy().items() if name.split(".")[0] == package)
    members = (member for module in modules for member in [*vars(module).values()])
    return not any(map(_is_wingrads, members))


def _is_wingrads(member: object) -> bool:
    # By `type`, since asking a lazy object for anything may import or warn.
    kind = type(member)
    name = (
        "__name__" if kind is ModuleType else "__module__" if kind in (type, FunctionType) else ""
    )
    return bool(name) and str(getattr(member, name, "")).partition(".")[0] == "wingrad"
