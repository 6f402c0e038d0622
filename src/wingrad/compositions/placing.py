"""Copies of a tensor with other values in some places, and the same writes in place."""

from __future__ import annotations

from collections.abc import Callable

from wingrad.compositions.arranging import broadcast_tensors
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import bool_
from wingrad.core.spec import canonical_axis, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.ops.gathering import (
    as_vector,
    put_slices,
    register_in_place,
    shaped_as,
    slices_for,
    with_dimension,
)
from wingrad.ops.joining import cat
from wingrad.ops.promotion import as_operand
from wingrad.ops.sizes import existing_axis
from wingrad.ops.taking import PUT, TAKE, Lookup

__all__ = [
    "diagonal_scatter",
    "index_copy",
    "index_fill",
    "index_reduce",
    "masked_scatter",
    "put",
    "select_scatter",
    "slice_scatter",
    "take",
]

_FLAT = Lookup((0,), 0, from_end=True)


@register_method("masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where `mask` is true take the elements of `source`, in order."""
    if mask.dtype is not bool_:
        raise DTypeError(f"masked_scatter needs a bool mask, not {mask._spec}; use .bool()")
    require_same_dtype(input._spec, source._spec)
    input, mask = broadcast_tensors(input, mask)
    # Counting from 1 leaves entry 0 for the other places, so no size depends on the mask.
    table = cat([source.new_zeros(1), source.flatten()])
    places = mask.flatten().cumsum(0).view(mask.shape) * mask
    try:
        return table[places].where(mask, input)
    except IndexingError:
        raise ShapeError(
            f"masked_scatter: the source {source._spec} has fewer elements than the mask selects"
        ) from None


@register_method("take")
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at positions in row-major order, in the shape of `index`."""
    return apply(TAKE, input.flatten(), index, lookup=_FLAT)


@register_method("put")
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` at positions in row-major order, or added there with `accumulate`."""
    if differ(index.numel(), source.numel()):
        raise IndexingError(
            f"put needs a value for each index, not {source._spec} for {index._spec}"
        )
    flat = (each.flatten() for each in (input, source, index))
    return apply(PUT, *flat, lookup=_FLAT, reduce="sum" if accumulate else None).view(input.shape)


@register_method("index_fill")
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """A copy in which the slices along `dim` that `index` names are all `value`."""
    value = as_operand(value, input.dtype, input)
    if value.ndim:
        raise ShapeError(f"index_fill takes a single value, not {value._spec}; use index_copy")
    axis, index = canonical_axis(dim, input.ndim), as_vector("index_fill", index)
    lookup = Lookup((axis,), axis, from_end=True)
    result = apply(PUT, with_dimension(input), value, index, lookup=lookup, reduce=None)
    return shaped_as(result, input)


@register_method("index_copy")
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with `source`'s i-th slice along `dim` at `index[i]`. The last write stays."""
    return put_slices("index_copy", input, dim, index, source, None)


@register_method("index_reduce")
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`index_add` that takes the "prod", "mean", "amax" or "amin" of the slices that meet."""
    if reduce not in ("prod", "mean", "amax", "amin"):
        raise ArgumentError(f"index_reduce takes 'prod', 'mean', 'amax' or 'amin', not {reduce!r}")
    axis, index, source = slices_for("index_reduce", input, dim, index, source)
    places = index.view(index.shape[0], *[1] * (source.ndim - 1 - axis)).expand_as(source)
    return input.scatter_reduce(axis, places, source, reduce, include_self=include_self)


for _function in (masked_scatter, put, index_fill, index_copy, index_reduce):
    register_in_place(_function)


def _with_part(name: str, input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """A copy of `input` whose `view` holds `src`."""
    result = input.clone()
    part = view(result)
    if part.ndim != src.ndim or any(map(differ, part.shape, src.shape)):
        raise ShapeError(f"{name} needs a source of the shape {part.shape}, not {src.shape}")
    part[...] = src
    return result


@register_method("select_scatter")
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy in which `select(dim, index)` is `src`."""
    return _with_part("select_scatter", input, src, lambda x: x.select(dim, index))


@register_method("slice_scatter")
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy in which the slice `start:end:step` along `dim` is `src`."""
    before = [slice(None)] * existing_axis("slice_scatter", dim, input.ndim)
    return _with_part("slice_scatter", input, src, lambda x: x[*before, start:end:step])


@register_method("diagonal_scatter")
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy in which `diagonal(offset, dim1, dim2)` is `src`."""
    return _with_part("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))
