"""From the names that nodes were recorded under, back to those in a model's file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

# Ops that only prepare the operands of another, or shape its result.
_AIDE = re.compile(r"/(cast|channels_last|clone|constant|expand|full|permute|reshape)(_\d+)?$")


def restored(recorded: Iterable[str], in_file: Iterable[str]) -> dict[str, str]:
    """The file's node `/stem/Conv` is recorded as a scope, with ops such as `stem/Conv/conv`.

    The op that does a node's work takes its name. Any others keep their own after that.
    """
    scopes = {name.strip("/"): name for name in in_file if name.strip("/")}
    members = defaultdict(list)
    for name in dict.fromkeys(recorded) if scopes else ():
        if scope := _scope_of(name, scopes):
            members[scope].append(name)
    names = {}
    for scope, own in members.items():
        main = [name for name in own if not _AIDE.search(name)] or own
        for name in own:
            names[name] = scopes[scope] + ("" if main == [name] else name.partition(scope)[2])
    return names


def _scope_of(name: str, scopes: dict[str, str]) -> str | None:
    """The longest one that `name` lies in. A branch's nodes have their If's scope before that."""
    parts = name.split("/")
    for stop in range(len(parts), 0, -1):
        for start in range(stop):
            if (scope := "/".join(parts[start:stop])) in scopes:
                return scope
    return None
