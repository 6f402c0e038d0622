"""Taking tuples, lists, dicts and dataclasses apart, and putting them together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from wingrad.core.size import Size

_SEQUENCES = (tuple, list, Size)


class Structure(NamedTuple):
    """The containers around some leaves. None stands for a leaf."""

    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[Structure | None, ...]


def flatten(tree: Any) -> tuple[list[Any], Structure | None]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(tree: Any, leaves: list[Any]) -> Structure | None:
    kind, keys = type(tree), None
    if kind in _SEQUENCES or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        items = tree
    elif kind in (dict, OrderedDict):
        keys, items = tuple(tree), tree.values()
    elif dataclasses.is_dataclass(kind) and not callable(tree):
        fields = [field.name for field in dataclasses.fields(tree)]
        keys = tuple(dict.fromkeys([*fields, *getattr(tree, "__dict__", ())]))
        items = [getattr(tree, key) for key in keys]
    else:
        leaves.append(tree)
        return None
    return Structure(kind, keys, tuple(_flatten(item, leaves) for item in items))


def unflatten(structure: Structure | None, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_unflatten(child, leaves) for child in children]
    if keys is None:
        return kind(items) if kind in _SEQUENCES else kind(*items)
    if kind in (dict, OrderedDict):
        return kind(zip(keys, items, strict=True))
    instance: Any = object.__new__(kind)  # its `__post_init__` has had its turn
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(instance, key, item)
    return instance
