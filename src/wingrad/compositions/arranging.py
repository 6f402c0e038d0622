"""Other ways to reshape, broadcast, join and cut tensors, most of them under NumPy's names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from wingrad.core import spec
from wingrad.core.dim import deferred, differ
from wingrad.core.dtype import int64
from wingrad.core.size import Size
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.counting import read_sizes
from wingrad.ops.joining import cat, chunk, listed_tensors, split
from wingrad.ops.padding import pad as padded
from wingrad.ops.sizes import (
    Sizes,
    as_size,
    as_sizes,
    distinct_axes,
    existing_axis,
    require_sizes,
)
from wingrad.ops.slicing import Span, along, sliced

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_shapes",
    "broadcast_tensors",
    "column_stack",
    "concatenate",
    "constant_pad_nd",
    "dsplit",
    "dstack",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "moveaxis",
    "ravel",
    "rot90",
    "row_stack",
    "split_with_sizes",
    "swapaxes",
    "swapdims",
    "tensor_split",
    "unsafe_chunk",
    "unsafe_split",
    "vsplit",
    "vstack",
]


def require_dimensions(name: str, input: Tensor, least: int) -> None:
    if input.ndim < least:
        raise ShapeError(f"{name} needs {least} or more dimensions, not {input._spec}")


def unpacked(name: str, tensors: tuple[Any, ...]) -> list[Tensor]:
    """One list for both `f(a, b)` and `f([a, b])`."""
    is_packed = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    return listed_tensors(name, tensors[0] if is_packed else tensors)


@register_method("swapaxes")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """NumPy's name for `transpose`: a view with two dimensions swapped."""
    return input.transpose(axis0, axis1)


@register_method("swapdims")
def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Another name for `transpose`: a view with two dimensions swapped."""
    return input.transpose(dim0, dim1)


@register_method("moveaxis")
def moveaxis(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """NumPy's name for `movedim`: a view with some dimensions in new positions."""
    return input.movedim(source, destination)


@register_method("ravel")
def ravel(input: Tensor) -> Tensor:
    """All elements as a contiguous vector, which is a view if `input` is contiguous."""
    return input.contiguous().view(input.numel())


@register_method("fliplr")
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns, which are dimension 1, in reverse order."""
    require_dimensions("fliplr", input, 2)
    return input.flip(1)


@register_method("flipud")
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows, which are dimension 0, in reverse order."""
    require_dimensions("flipud", input, 1)
    return input.flip(0)


@register_method("rot90")
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy after `k` quarter turns, anticlockwise if `dims` are the rows and the columns."""
    if len(dims) != 2:
        raise ArgumentError(f"rot90 turns in the plane of two dimensions, not of {dims}")
    require_dimensions("rot90", input, 2)
    rows, columns = distinct_axes(dims, input.ndim)
    turns = as_size(k) % 4
    flipped = input.flip([(), (columns,), (rows, columns), (rows,)][turns])
    return flipped.transpose(rows, columns) if turns % 2 else flipped


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`F.pad` with a constant: `(before, after)` pairs that start at the last dimension."""
    return padded(input, pad, value=value)


def broadcast_shapes(*shapes: Sizes) -> Size:
    """The shape of an elementwise result whose operands have `shapes`."""
    listed = [as_sizes(shape) for shape in shapes]
    require_sizes(sum(listed, ()))
    return Size(spec.broadcast_shapes((), *listed))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of `tensors`, each expanded to the shape to which they all broadcast."""
    listed = unpacked("broadcast_tensors", tensors) if tensors else []
    shape = spec.broadcast_shapes((), *(each.shape for each in listed))
    return tuple(each.expand(shape) for each in listed)


def _as_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def _as_2d(x: Tensor) -> Tensor:
    return x if x.ndim > 1 else _as_1d(x)[None]


def _as_3d(x: Tensor) -> Tensor:
    return x if x.ndim > 2 else _as_2d(x)[..., None]


def _for_each(name: str, function: Callable[[Tensor], Tensor], tensors: tuple[Any, ...]) -> Any:
    """A tensor for a tensor, and a tuple for several or for a list."""
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return function(tensors[0])
    return tuple(map(function, unpacked(name, tensors))) if tensors else ()


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """View a scalar as a vector of one. Several tensors give a tuple."""
    return _for_each("atleast_1d", _as_1d, tensors)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """View a scalar or a vector as a matrix of one row. Several tensors give a tuple."""
    return _for_each("atleast_2d", _as_2d, tensors)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """View `(n,)` as `(1, n, 1)` and `(m, n)` as `(m, n, 1)`. Several tensors give a tuple."""
    return _for_each("atleast_3d", _as_3d, tensors)


def concatenate(tensors: Iterable[Tensor], dim: int = 0) -> Tensor:
    """NumPy's name for `cat`: join tensors along an existing dimension."""
    return cat(tensors, dim)


def hstack(tensors: Iterable[Tensor]) -> Tensor:
    """Join along dimension 1, or end to end if the tensors are vectors."""
    listed = [_as_1d(each) for each in listed_tensors("hstack", tensors)]
    return cat(listed, 0 if listed[0].ndim == 1 else 1)


def vstack(tensors: Iterable[Tensor]) -> Tensor:
    """Join along dimension 0. A vector counts as one row."""
    return cat([_as_2d(each) for each in listed_tensors("vstack", tensors)])


row_stack = vstack


def dstack(tensors: Iterable[Tensor]) -> Tensor:
    """Join along dimension 2. A matrix counts as one channel of an image."""
    return cat([_as_3d(each) for each in listed_tensors("dstack", tensors)], 2)


def column_stack(tensors: Iterable[Tensor]) -> Tensor:
    """Join along dimension 1. A vector counts as one column."""
    listed = listed_tensors("column_stack", tensors)
    return cat([each if each.ndim > 1 else _as_1d(each)[:, None] for each in listed], 1)


@register_method("split_with_sizes")
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into views whose sizes along `dim` are `split_sizes`."""
    return split(input, list(split_sizes), dim)


@register_method("unsafe_split")
def unsafe_split(input: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """The same as `split`, with all its checks."""
    return split(input, split_size, dim)


@register_method("unsafe_chunk")
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """The same as `chunk`, with all its checks."""
    return chunk(input, chunks, dim)


@register_method("tensor_split")
def tensor_split(
    input: Tensor,
    indices_or_sections: Sizes | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Cut along `dim` into views: at the given indices, or into that many of nearly one size.

    Unlike `chunk`, it always gives the number of pieces that was asked for.
    """
    given = [each for each in (indices_or_sections, sections, indices) if each is not None]
    if len(given) != 1:
        raise ArgumentError("tensor_split needs either a number of sections or a list of indices")
    axis = existing_axis("tensor_split", dim, input.ndim)
    edges = [None, *_cuts(given[0], input.shape[axis]), None]
    return tuple(sliced(input, along(axis, Span(*ends))) for ends in pairwise(edges))


def _cuts(where: Sizes | Tensor, size: int) -> Sequence[int]:
    if isinstance(where, Tensor):
        if where.dtype is not int64 or where.ndim > 1:
            raise DTypeError(f"tensor_split takes an int64 scalar or vector, not {where._spec}")
        if where.ndim:
            return read_sizes(where, is_signed=True)
    if isinstance(where, Sequence):
        return as_sizes(where)
    sections = as_size(where)
    if sections < 1:
        raise ArgumentError(f"the number of sections must be positive, not {sections}")
    # The first `size % sections` pieces are one longer than the others.
    return [i * (size // sections) + deferred(min, i, size % sections) for i in range(1, sections)]


def _split_evenly(name: str, input: Tensor, where: Sizes, axis: int) -> tuple[Tensor, ...]:
    require_dimensions(name, input, axis + 1)
    pieces = tensor_split(input, where, axis)
    if not isinstance(where, Sequence) and differ(input.shape[axis] % len(pieces), 0):
        raise ShapeError(
            f"{name} of {input._spec}: dimension {axis} does not divide into {where} equal "
            "pieces; tensor_split allows unequal ones"
        )
    return pieces


@register_method("vsplit")
def vsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """Cut the rows into views: at the given indices, or into that many of one size."""
    require_dimensions("vsplit", input, 2)
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@register_method("hsplit")
def hsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """Cut the columns, or a vector, into views: at the indices, or into that many of one size."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


@register_method("dsplit")
def dsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """Cut dimension 2 into views: at the given indices, or into that many of one size."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)
