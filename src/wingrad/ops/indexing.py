"""`x[key]` and `x[key] = values`, by PyTorch's rules.

Integers, slices and None act first, as one SLICE. Index tensors then act on what is left, as one
TAKE. Their dimensions take the place of the indexed axes if those are neighbours, and come first
if not. Unlike NumPy, PyTorch does not count an integer among the index tensors for that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.dim import Dim, differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, bool_, int64, uint8
from wingrad.core.spec import Shape, Spec, broadcast_shapes, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.core.views import tie
from wingrad.errors import ArgumentError, DTypeError, IndexingError
from wingrad.ops.cast import loadable, moved
from wingrad.ops.creation import tensor
from wingrad.ops.sizes import as_size, below, require_stretches
from wingrad.ops.slicing import (
    SLICE,
    SLICE_PUT,
    WHOLE,
    Key,
    Span,
    sliced,
    sliced_shape,
    sliced_strides,
)
from wingrad.ops.taking import PUT, TAKE, Lookup, positions_of_nonzero
from wingrad.ops.writes import assign_part, require_no_overlap

__all__ = ["index_put", "masked_select", "nonzero"]

_ROWS = Lookup((0,), 0, from_end=True)


class _Selection(NamedTuple):
    key: Key
    tensors: dict[int, Tensor]  # indices and masks, by their first axis in the result of `key`

    def sliced(self, x: Tensor) -> Tensor:
        return apply(SLICE, x, key=self.key) if self.key else x

    @property
    def is_basic(self) -> bool:
        """Index tensors without dimensions count as integers, and so give a view."""
        return not any(index.ndim for index in self.tensors.values())

    def as_integers(self) -> Key:
        """A key that selects a part of the same shape as a basic selection."""
        key = [*self.key, *[WHOLE] * (max(self.tensors, default=0) + 1)]
        kept = [place for place, item in enumerate(key) if item is None or isinstance(item, Span)]
        places = {kept[axis] for axis in self.tensors}
        key = [0 if place in places else item for place, item in enumerate(key)]
        return tuple(key[: max(len(self.key), max(places, default=-1) + 1)])

    def lookup(self) -> tuple[list[Tensor], Lookup]:
        """The index tensors, with each mask turned into one for each of its axes."""
        indices: dict[int, Tensor] = {}
        for axis, index in self.tensors.items():
            columns = nonzero(index, as_tuple=True) if index.dtype is bool_ else [index]
            indices.update(enumerate(columns, axis))
        # An index tensor without dimensions counts as an integer, whose axis is already gone.
        integers = [axis for axis, index in indices.items() if not index.ndim]
        places = [
            axis - sum(gone < axis for gone in integers) for axis in indices if axis not in integers
        ]
        are_neighbours = bool(places) and places[-1] - places[0] == len(places) - 1
        position = places[0] if are_neighbours else 0
        return list(indices.values()), Lookup(tuple(indices), position, from_end=True)


def _span(item: slice) -> Span:
    start, stop, step = item.start, item.stop, item.step
    if start is stop is step is None:
        return WHOLE
    if step is not None and below(step := as_size(step), 1):
        raise ArgumentError(f"a slice's step must be positive, not {step}; to reverse, use .flip()")
    start = 0 if start is None else as_size(start)
    stop = None if stop is None else as_size(stop)
    return Span(None if start == 0 else start, stop, 1 if step is None else step)


def _beside(index: Tensor, x: Tensor) -> Tensor:
    """As in PyTorch, indices on the CPU may select from a tensor on any device."""
    return moved(index, x._spec.device) if index._spec.device == CPU else index


def _canonical_item(item: Any, x: Tensor) -> Any:
    """One part of a key as an int, a Dim, a Span, None, Ellipsis or a tensor."""
    if type(item) is int or item is None or item is ... or isinstance(item, Dim):
        return item
    if isinstance(item, slice):
        return _span(item)
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        was_array = isinstance(item, np.ndarray)
        item = tensor(list(item) if isinstance(item, range) else item, device=x.device)
        if not was_array and not item.numel():
            item = item.to(int64)
    if not isinstance(item, Tensor) or item.dtype.kind is Kind.FLOAT:
        raise IndexingError(
            "an index is an integer, a slice, None, ..., or a tensor or list of integers or "
            f"booleans, not {item._spec if isinstance(item, Tensor) else type(item).__name__}"
        )
    item = _beside(item, x)
    return item.to(bool_) if item.dtype is uint8 else item  # PyTorch's older kind of mask


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor):
        return item.ndim if item.dtype is bool_ else 1
    return item is not None and item is not ...


def _means_tuple(key: object) -> bool:
    """PyTorch reads a short list that holds more than numbers, `x[[rows, columns]]`, as a tuple."""
    return isinstance(key, tuple) or (
        isinstance(key, list)
        and len(key) < 32
        and any(not isinstance(item, int | float | np.generic) for item in key)
    )


def _parse(x: Tensor, key: Any) -> _Selection:
    items = [_canonical_item(item, x) for item in (key if _means_tuple(key) else [key])]
    return _select(x._spec, items)


def _select(x: Spec, items: Sequence[Any]) -> _Selection:
    spare = x.ndim - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexingError(f"{x.ndim - spare} indices are too many for a {x}")
    if sum(item is ... for item in items) > 1:
        raise IndexingError("an index can have only one ...; write the other as : or as several")

    basic: list[int | Span | None] = []
    tensors: dict[int, Tensor] = {}
    for item in items:
        if item is ...:
            basic += [WHOLE] * spare
        elif isinstance(item, Tensor):
            axis = sum(part is None or isinstance(part, Span) for part in basic)
            if item.dtype is bool_:
                _require_mask_fits(item, x, sum(part is not None for part in basic))
            # A lone True or False masks a new axis.
            tensors[axis] = item if _axes_used(item) else item.reshape(1)
            basic += [WHOLE] * _axes_used(item) or [None]
        else:
            basic.append(item)
    while basic and basic[-1] == WHOLE:
        basic.pop()
    return _Selection(tuple(basic), tensors)


def _require_mask_fits(mask: Tensor, x: Spec, axis: int) -> None:
    masked = x.shape[axis : axis + mask.ndim]
    if any(map(differ, mask.shape, masked)):
        raise IndexingError(
            f"a mask at dimension {axis} of a {x} must have the shape {masked}, not {mask.shape}"
        )


@lru_cache(maxsize=1024)
def _basic_key(x: Spec, *items: Any) -> Key:
    return _select(x, items).key


def _plain_key(x: Spec, key: Any) -> Key | None:
    """A shorter way to parse the usual keys, made of Python's ints, slices, None and `...`."""
    if type(key) is int and x.shape:
        return (key,)
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is slice:
            items.append(_span(item))
        elif type(item) is int or item is None or item is ...:
            items.append(item)
        else:
            return None
    return _basic_key(x, *items)


@register_method("__getitem__")
def _getitem(self: Tensor, key: Any) -> Tensor:
    if (plain := _plain_key(self._spec, key)) is not None:
        return sliced(self, plain)
    if isinstance(key, Tensor) and key.dtype is int64 and key.ndim and self.ndim:
        return apply(TAKE, self, _beside(key, self), lookup=_ROWS)  # as when a batch is drawn
    selection = _parse(self, key)
    if not selection.tensors:
        return sliced(self, selection.key)
    indices, lookup = selection.lookup()
    if not selection.is_basic:
        return apply(TAKE, selection.sliced(self), *indices, lookup=lookup)
    strides = sliced_strides(self.shape, self._current()._strides, selection.as_integers())
    source = sliced(self, selection.key)
    result, kept = apply(TAKE, source, *indices, lookup=lookup), [each.clone() for each in indices]
    tie(result, source._current(), strides, TAKE, {"lookup": lookup}, tuple(kept))
    return result


def _without_leading_ones(values: Tensor) -> Tensor:
    """An assignment may have more dimensions than its target, if the extra ones have size 1."""
    shape = values.shape
    while shape and shape[0] == 1:
        shape = shape[1:]
    return values if shape == values.shape else values.reshape(shape)


def _written(x: Tensor, selection: _Selection, values: Tensor, reduce: str | None) -> Tensor:
    """A copy of `x` with `values` in the selected places."""
    values = _without_leading_ones(values)
    if selection.tensors:
        values = _written_at_tensors(selection.sliced(x), selection, values, reduce)
        if not selection.key:
            return values
    return apply(SLICE_PUT, x, values, key=selection.key)


def _written_at_tensors(
    part: Tensor, selection: _Selection, values: Tensor, reduce: str | None
) -> Tensor:
    if not reduce and (mask := _lone_mask(part.shape, selection, values)) is not None:
        return values.where(mask, part)
    indices, lookup = selection.lookup()
    return apply(PUT, part, values, *indices, lookup=lookup, reduce=reduce)


def _lone_mask(shape: Shape, selection: _Selection, values: Tensor) -> Tensor | None:
    """A mask under which the same values go everywhere, so that its count does not matter."""
    (axis, mask), *others = selection.tensors.items()
    trailing = shape[axis + mask.ndim :]
    if mask.dtype is not bool_ or others or values.ndim > len(trailing):
        return None
    require_stretches(values.shape, trailing)
    return mask.reshape(mask.shape + (1,) * len(trailing))


@register_method("__setitem__")
def _setitem(self: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, Tensor):
        values = _without_leading_ones(loadable(value).to(self.device, self.dtype))
    else:
        values = _without_leading_ones(tensor(value, dtype=self.dtype, device=self.device))
    plain = _plain_key(self._spec, key)
    selection = _parse(self, key) if plain is None else _Selection(plain, {})
    steps: list[tuple[Any, ...]] = [(SLICE, {"key": selection.key})]
    if (strides := self._current()._strides) and selection.is_basic:
        key = selection.as_integers()
        require_no_overlap(sliced_shape(self.shape, key), sliced_strides(self.shape, strides, key))
    if selection.tensors:
        steps = steps[: bool(selection.key)]
        if (mask := _lone_mask(sliced_shape(self.shape, selection.key), selection, values)) is None:
            indices, lookup = selection.lookup()
            steps.append((TAKE, {"lookup": lookup}, tuple(indices)))
        else:
            values = values.where(mask, selection.sliced(self))
    assign_part(self, steps, values)


@register_method("index_put")
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy after `input[indices] = values`. With `accumulate`, every value is added instead."""
    if (
        isinstance(indices, Tensor)
        or not indices
        or not all(isinstance(i, Tensor) for i in indices)
    ):
        raise DTypeError("index_put takes a tuple of index tensors, one for each indexed dimension")
    require_same_dtype(input._spec, values._spec)
    return _written(input, _parse(input, tuple(indices)), values, "sum" if accumulate else None)


@register_method("index_put_")
def _index_put_(
    self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`self[indices] = values`. With `accumulate`, every value is added instead."""
    return self._assign(index_put(self, indices, values, accumulate), may_overlap=True)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@register_method("nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the nonzero entries: a row for each, or a tensor for each dimension."""
    if as_tuple:
        return positions_of_nonzero(input if input.ndim else input.reshape(1)).unbind(1)
    return positions_of_nonzero(input)


@register_method("masked_select")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The entries where `mask`, which broadcasts with `input`, is true, as a vector."""
    if mask.dtype is not bool_:
        raise DTypeError(f"masked_select needs a bool mask, not {mask._spec}; use .bool()")
    shape = broadcast_shapes(input.shape, mask.shape)
    return input.expand(shape)[mask.expand(shape)]


@register_method("__len__")
def _len(self: Tensor) -> int:
    if not self.ndim:
        raise DTypeError("a tensor without dimensions has no len(); read it with .item()")
    return self.shape[0]


@register_method("__iter__")
def _iter(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise DTypeError("a tensor without dimensions cannot be iterated; read it with .item()")
    return iter(self.unbind())


@register_method("__reversed__")
def _reversed(self: Tensor) -> Tensor:
    return self.flip(0)


@register_method("__contains__")
def _contains(self: Tensor, element: Tensor | float) -> bool:
    return bool((self == element).any())
