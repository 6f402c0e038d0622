"""A batch as columns with a row for each sample, nested in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.ops.creation import tensor
from wingrad.ops.joining import cat, stack


def is_column(part: Any) -> bool:
    if isinstance(part, Tensor | np.ndarray):
        return bool(part.ndim)
    is_listed = isinstance(part, list | tuple) and bool(part)
    return is_listed and all(isinstance(each, str | Number) for each in part)


def _children(part: Any) -> Mapping[Any, Any] | None:
    if isinstance(part, Mapping):
        return part
    if isinstance(part, list | tuple) and not is_column(part):
        return dict(enumerate(part))
    return {f.name: getattr(part, f.name) for f in fields(part)} if is_dataclass(part) else None


def leaves(batch: Any) -> Iterator[Any]:
    """The columns, and whatever else the containers hold."""
    if (children := _children(batch)) is None:
        yield batch
    for child in (children or {}).values():
        yield from leaves(child)


def mapped(function: Callable[..., Any], batch: Any, *others: Any, plain: bool = False) -> Any:
    """`function` of each leaf and its like in the `others`, in containers like those of `batch`.

    plain: in dicts and lists, which a file can hold.
    """
    if (children := _children(batch)) is None:
        return function(batch, *others)
    theirs = [_children(other) or {} for other in others]
    results = {
        key: mapped(function, child, *(each[key] for each in theirs), plain=plain)
        for key, child in children.items()
    }
    if isinstance(batch, list | tuple):
        return (list if plain else getattr(batch, "_make", type(batch)))(results.values())
    if plain or isinstance(batch, Mapping):
        return results
    instance = copy(batch)
    for key, result in results.items():
        object.__setattr__(instance, key, result)  # it may be frozen
    return instance


def lengths(batch: Any) -> set[int]:
    return {len(leaf) for leaf in leaves(batch) if is_column(leaf)}


def rows(batch: Any, chosen: slice | list[int]) -> Any:
    def of(leaf: Any) -> Any:
        if not is_column(leaf):
            return leaf
        if isinstance(leaf, list | tuple) and isinstance(chosen, list):
            return type(leaf)(leaf[row] for row in chosen)
        return leaf[chosen]

    return mapped(of, batch)


def outline(batch: Any) -> str:
    """Equal for batches that can be joined."""

    def of(leaf: Any) -> object:
        if isinstance(leaf, Tensor):
            return leaf.dtype.name, leaf.ndim, leaf.shape[1:]
        return is_column(leaf)

    return repr(mapped(of, batch, plain=True))


def joined(batches: Sequence[Any], samples: Sequence[int]) -> Any:
    """One batch, in the containers of the last. A scalar is taken for a mean over the samples."""

    def of(last: Any, *earlier: Any) -> Any:
        parts = [*earlier, last]
        if not isinstance(last, Tensor):
            return type(last)(x for part in parts for x in part) if is_column(last) else last
        parts = [part.to(last.device) for part in parts]
        if last.ndim:
            return cat(parts)
        if not last.is_floating_point():
            return last
        terms = stack(parts).double() * tensor(samples, device=last.device)
        return (terms.sum() / sum(samples)).to(last.dtype)

    return mapped(of, batches[-1], *batches[:-1])
