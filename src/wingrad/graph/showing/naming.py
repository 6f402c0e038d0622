"""From the names that nodes were recorded under, back to those in a model's file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


def restored(recorded: Iterable[str], in_file: Iterable[str]) -> dict[str, str]:
    """The file's node `/stem/Conv` is recorded as a scope, with ops such as `stem/Conv/conv`.

    An op takes the name of its node, and keeps its own after that if the node has several.
    """
    scopes = {name.strip("/"): name for name in in_file if name.strip("/")}
    found = {name: scope for name in recorded if (scope := _scope_of(name, scopes))}
    counts = Counter(found.values())
    return {
        name: scopes[scope] + (name.rpartition(scope)[2] if counts[scope] > 1 else "")
        for name, scope in found.items()
    }


def _scope_of(name: str, scopes: dict[str, str]) -> str | None:
    """The longest one that `name` lies in. A branch's nodes have their If's scope before that."""
    parts = name.split("/")
    for stop in range(len(parts), 0, -1):
        for start in range(stop):
            if (scope := "/".join(parts[start:stop])) in scopes:
                return scope
    return None
