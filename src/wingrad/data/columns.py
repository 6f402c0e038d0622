"""A batch as columns with a row for each sample, nested in containers and in plain objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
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
    if isinstance(part, list | tuple):
        return None if is_column(part) else dict(enumerate(part))
    if isinstance(part, Tensor) or callable(part):
        return None
    if is_dataclass(part):
        return {each.name: getattr(part, each.name) for each in fields(part)}
    attributes = getattr(part, "__dict__", {})
    return attributes if any(isinstance(each, Tensor) for each in attributes.values()) else None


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
    if plain or (isinstance(batch, Mapping) and not isinstance(batch, MutableMapping)):
        return results
    instance = copy(batch)
    for key, result in results.items():
        if isinstance(instance, MutableMapping):
            instance[key] = result
        if not isinstance(instance, Mapping) or key in getattr(instance, "__dict__", ()):
            object.__setattr__(instance, key, result)  # it may be frozen
    return instance


def lengths(batch: Any) -> set[int]:
    return {len(leaf) for leaf in leaves(batch) if is_column(leaf)}


def rows(batch: Any, chosen: slice) -> Any:
    return mapped(lambda leaf: leaf[chosen] if is_column(leaf) else leaf, batch)


def has_rows(leaf: Any, samples: int) -> bool:
    """Whether it may have a row for each sample, or several, as flattened sequences have."""
    return is_column(leaf) and len(leaf) % samples == 0


def outline(batch: Any, samples: int) -> str:
    """Equal for batches that can be joined as they are."""

    def of(leaf: Any) -> object:
        if isinstance(leaf, Tensor) and has_rows(leaf, samples):
            return leaf.dtype.name, len(leaf) // samples, leaf.shape[1:]
        return has_rows(leaf, samples)

    return repr(mapped(of, batch, plain=True))


def joined(batches: Sequence[Any], samples: Sequence[int]) -> Any:
    """One batch, in the containers of the last.

    A scalar is taken for a mean over the samples. Anything else without rows is the last's.
    """

    def of(last: Any, *earlier: Any) -> Any:
        parts = [*earlier, last]
        if isinstance(last, Tensor):
            parts = [part.to(last.device) for part in parts]
            if not last.ndim and last.is_floating_point():
                terms = stack(parts).double() * tensor(samples, device=last.device)
                return (terms.sum() / sum(samples)).to(last.dtype)
        if not all(map(has_rows, parts, samples)):
            return last
        return cat(parts) if isinstance(last, Tensor) else [x for part in parts for x in part]

    return mapped(of, batches[-1], *batches[:-1])
