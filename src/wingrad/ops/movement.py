"""Ops that rearrange or repeat elements, and `sum_to_size`, which undoes a repetition."""

from __future__ import annotations

from functools import cache, lru_cache, partial
from math import prod
from operator import methodcaller

import numpy as np

from wingrad.core import strides
from wingrad.core.dim import deferred, depends_on_data, differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, int64
from wingrad.core.mode import mode
from wingrad.core.op import Array, Call, Gradients, Kernel, Op
from wingrad.core.spec import Shape, Spec, canonical_axis
from wingrad.core.strides import Strides
from wingrad.core.tensor import Tensor, register_method
from wingrad.core.views import MERGES, Viewing, view_of
from wingrad.errors import ArgumentError, GraphError, ShapeError
from wingrad.ops.cast import reinterpret, row_major_copy
from wingrad.ops.sizes import (
    Sizes,
    as_size,
    as_sizes,
    below,
    distinct_axes,
    existing_axis,
    listed_sizes,
    replaced,
    require_sizes,
    require_stretches,
)
from wingrad.ops.slicing import Span, along, sliced

__all__ = [
    "broadcast_to",
    "diagonal",
    "flatten",
    "movedim",
    "permute",
    "pixel_shuffle",
    "pixel_unshuffle",
    "reshape",
    "squeeze",
    "t",
    "tile",
    "transpose",
    "unflatten",
    "unsqueeze",
]


def _infer_reshape(x: Spec, *, shape: Shape) -> Spec:
    require_sizes(shape)
    if differ(prod(shape), prod(x.shape)):
        raise ShapeError(f"the shape {shape} holds {prod(shape)} elements, not {prod(x.shape)}")
    return x.with_shape(shape)


def _infer_permute(x: Spec, *, axes: tuple[int, ...]) -> Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"{axes} must name each of the {x.ndim} dimensions once")
    return x.with_shape(tuple(x.shape[axis] for axis in axes))


def _permute_gradient(call: Call, grad: Tensor, *, axes: tuple[int, ...]) -> Gradients:
    return [apply(PERMUTE, grad, axes=tuple(map(axes.index, range(len(axes)))))]


def _infer_expand(x: Spec, *, shape: Shape) -> Spec:
    require_stretches(x.shape, shape)
    return x.with_shape(shape)


def _infer_sum_to_size(x: Spec, *, shape: Shape) -> Spec:
    require_stretches(shape, x.shape)
    return x.with_shape(shape)


def _sum_to_size(x: Array, *, shape: Shape) -> Array:
    # Which axes were stretched is settled here, because a symbolic size may turn out to be 1.
    aligned = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size != x.shape[axis])
    if not axes:
        return x.reshape(shape)
    # NumPy sums pairwise only along the innermost axis; elsewhere float32 would drift.
    total: Array = x.sum(axes, dtype=np.float64 if x.dtype.kind == "f" else None, keepdims=True)
    return total.astype(x.dtype, copy=False).reshape(shape)


RESHAPE: Op = Op(
    "reshape",
    _infer_reshape,
    lambda x, shape: x.reshape(shape),
    lambda call, grad, shape: [apply(RESHAPE, grad, shape=call.inputs[0].shape)],
    outdated="carry",
)
PERMUTE = Op(
    "permute",
    _infer_permute,
    lambda x, axes: x.transpose(axes),
    _permute_gradient,
    outdated="carry",
)
EXPAND = Op(
    "expand",
    _infer_expand,
    lambda x, shape: np.broadcast_to(x, shape),
    lambda call, grad, shape: [grad],
    outdated="carry",
)
SUM_TO_SIZE = Op(
    "sum_to_size",
    _infer_sum_to_size,
    _sum_to_size,
    lambda call, grad, shape: [apply(EXPAND, grad, shape=call.inputs[0].shape)],
)


MERGES[RESHAPE] = lambda shape, first, second: second
MERGES[PERMUTE] = lambda shape, first, second: {
    "axes": tuple(first["axes"][axis] for axis in second["axes"])
}


# A view does no arithmetic, so its kernel saves the guard around the reference, which costs more
# than the view itself.
@RESHAPE.kernel("cpu")
def _reshape_view(x: Spec, *, shape: Shape) -> Kernel:
    return methodcaller("reshape", shape)


@PERMUTE.kernel("cpu")
def _permute_view(x: Spec, *, axes: tuple[int, ...]) -> Kernel:
    return methodcaller("transpose", axes)


def _reshaped(input: Tensor, shape: Shape, may_copy: bool = True) -> Tensor:
    """One size may be -1."""
    x = input if mode.recorder is None else input._current()
    is_view, viewing = _reshaping(x._spec, x._strides, shape)
    if is_view or not may_copy:
        return view_of(x, viewing)
    result = apply(RESHAPE, x, **viewing.attrs)
    # Shared memory must not show through a copy.
    return row_major_copy(result) if isinstance(result._data, np.ndarray) else result


@lru_cache(maxsize=1024)
def _reshaping(x: Spec, own: Strides, shape: Shape) -> tuple[bool, Viewing]:
    shape = _with_free_size("reshape", x, shape, prod(x.shape))
    is_view, new = (True, None) if own is None else strides.reshaped(x.shape, own, shape)
    return is_view, Viewing(RESHAPE, x, lambda: new, shape=shape)


def _permuted(input: Tensor, axes: tuple[int, ...]) -> Tensor:
    x = input if mode.recorder is None else input._current()
    return view_of(x, _permuting(x._spec, x._strides, axes))


@lru_cache(maxsize=1024)
def _permuting(x: Spec, own: Strides, axes: tuple[int, ...]) -> Viewing:
    return Viewing(PERMUTE, x, partial(strides.permuted, x.shape, own, axes), axes=axes)


def _with_free_size(name: str, x: Spec, shape: Shape, count: int) -> Shape:
    """`shape`, with its -1 replaced by the size that makes it hold `count` elements."""
    if -1 not in shape:
        return shape
    position = shape.index(-1)
    others = replaced(shape, position)
    if any(below(size, 1) for size in others):
        raise ShapeError(f"{name} of {x}: beside -1, all sizes in {shape} must be positive")
    if differ(count % prod(others), 0):
        raise ShapeError(f"{name} of {x}: no size for -1 makes {shape} hold {count} elements")
    return replaced(shape, position, count // prod(others))


@register_method("reshape")
def reshape(input: Tensor, *sizes: Sizes, shape: Sizes = ()) -> Tensor:
    """The same elements, in row-major order, in another shape. One size may be -1."""
    return _reshaped(input, listed_sizes(sizes or (shape,)))


@register_method("view")
def _view(
    self: Tensor, *sizes: Sizes | DType, size: Sizes = (), dtype: DType | None = None
) -> Tensor:
    """`reshape`, but never a copy. Unlike in PyTorch, any strides allow it.

    Given a dtype, which must be as wide as this tensor's, it reads the same bits as that.
    """
    if sizes and isinstance(sizes[0], DType):
        dtype = sizes[0]
    if dtype is not None:
        return reinterpret(self, dtype)
    return _reshaped(self, listed_sizes(sizes or (size,)), may_copy=False)


@register_method("reshape_as")
def _reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`: a view where the strides allow it, or else a copy."""
    return _reshaped(self, other.shape)


@register_method("view_as")
def _view_as(self: Tensor, other: Tensor) -> Tensor:
    """A view in the shape of `other`, which has as many elements."""
    return _reshaped(self, other.shape, may_copy=False)


@register_method("flatten")
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    shape = input._spec.shape
    merged = _flattened(shape, as_size(start_dim), as_size(end_dim))
    return input if len(merged) == len(shape) else _reshaped(input, merged)


@lru_cache(maxsize=1024)
def _flattened(shape: Shape, start_dim: int, end_dim: int) -> Shape:
    first, last = canonical_axis(start_dim, len(shape)), canonical_axis(end_dim, len(shape))
    if first > last:
        raise ArgumentError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :])


@register_method("unflatten")
def unflatten(input: Tensor, dim: int, sizes: Sizes) -> Tensor:
    """Split the dimension `dim` into several. One of `sizes` may be -1."""
    axis = existing_axis("unflatten", dim, input.ndim)
    size = input.shape[axis]
    parts = _with_free_size("unflatten", input._spec, as_sizes(sizes), size)
    if not parts or differ(prod(parts), size):
        raise ShapeError(f"unflatten of {input._spec}: the sizes {parts} must multiply to {size}")
    return _reshaped(input, replaced(input.shape, axis, *parts))


@register_method("squeeze")
def squeeze(input: Tensor, dim: Sizes | None = None, *more: int) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`. Symbolic ones stay."""
    axes = range(input.ndim) if dim is None else distinct_axes(as_sizes(dim, *more), input.ndim)
    if depends_on_data(*(size for axis, size in enumerate(input.shape) if axis in axes)):
        raise GraphError(
            f"squeeze of {input._spec}: a size that depends on the values of a tensor may or may "
            "not be 1; name the dimensions to drop, as in squeeze(1)"
        )
    kept = [size for axis, size in enumerate(input.shape) if size != 1 or axis not in axes]
    return _reshaped(input, tuple(kept))


@register_method("unsqueeze")
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1, which becomes the result's dimension `dim`."""
    return _reshaped(input, _unsqueezed(input._spec.shape, as_size(dim)))


@lru_cache(maxsize=1024)
def _unsqueezed(shape: Shape, dim: int) -> Shape:
    axis = canonical_axis(dim, len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


@register_method("permute")
def permute(input: Tensor, *order: Sizes, dims: Sizes = ()) -> Tensor:
    """Reorder the dimensions: the result's i-th is the input's `dims[i]`."""
    return _permuted(input, _order(listed_sizes(order or (dims,)), len(input._spec.shape)))


@lru_cache(maxsize=1024)
def _order(dims: Shape, ndim: int) -> tuple[int, ...]:
    return distinct_axes(dims, ndim)


@register_method("transpose")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    return _permuted(input, _swapped(len(input._spec.shape), as_size(dim0), as_size(dim1)))


@lru_cache(maxsize=1024)
def _swapped(ndim: int, dim0: int, dim1: int) -> tuple[int, ...]:
    first, second = canonical_axis(dim0, ndim), canonical_axis(dim1, ndim)
    swapped = {first: second, second: first}
    return tuple(swapped.get(axis, axis) for axis in range(ndim))


@register_method("t")
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and scalars stay as they are."""
    if len(input._spec.shape) > 2:
        raise ShapeError(f"t() takes up to 2 dimensions, not {input._spec}; use .transpose(a, b)")
    return _reverse_axes(input)


def _reverse_axes(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order, which for a matrix is its transpose."""
    return _permuted(input, _reversed(len(input._spec.shape)))


@cache
def _reversed(ndim: int) -> tuple[int, ...]:
    return tuple(reversed(range(ndim)))


def _transpose_matrices(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped: the transpose of each matrix in a batch."""
    if not input.ndim:
        return _reverse_axes(input)
    if input.ndim < 2:
        raise ShapeError(f".mT needs a matrix or a batch of them, not {input._spec}")
    return transpose(input, -2, -1)


Tensor.T = property(_reverse_axes)  # type: ignore[assignment, method-assign]
Tensor.mT = property(_transpose_matrices)  # type: ignore[assignment, method-assign]


@register_method("movedim")
def movedim(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """Move dimensions to new positions. The others keep their order."""
    origins, targets = distinct_axes(source, input.ndim), distinct_axes(destination, input.ndim)
    if len(origins) != len(targets):
        raise ArgumentError(f"movedim: {source} and {destination} must be equally long")
    moved = dict(zip(targets, origins, strict=True))
    others = (axis for axis in range(input.ndim) if axis not in origins)
    axes = [moved[i] if i in moved else next(others) for i in range(input.ndim)]
    return _permuted(input, tuple(axes))


@register_method("expand")
def _expand(self: Tensor, *sizes: Sizes, size: Sizes = ()) -> Tensor:
    """A view with dimensions of size 1 stretched, and leading ones added. -1 keeps a size."""
    return broadcast_to(self, as_sizes(*sizes) if sizes else size)


@register_method("expand_as")
def _expand_as(self: Tensor, other: Tensor) -> Tensor:
    """A view that is stretched, as by `expand`, to the shape of `other`."""
    return broadcast_to(self, other.shape)


@register_method("broadcast_to")
def broadcast_to(input: Tensor, size: Sizes) -> Tensor:
    """Stretch dimensions of size 1, and add leading ones, without a copy. -1 keeps a size."""
    x = input._current()
    return view_of(x, _expanding(x._spec, x._strides, as_sizes(size)))


@lru_cache(maxsize=1024)
def _expanding(x: Spec, own: Strides, shape: Shape) -> Viewing:
    added = len(shape) - x.ndim
    shape = tuple(
        x.shape[axis - added] if wanted == -1 and 0 <= added <= axis else wanted
        for axis, wanted in enumerate(shape)
    )
    return Viewing(EXPAND, x, partial(strides.expanded, x.shape, own, shape), shape=shape)


@register_method("sum_to_size")
def _sum_to_size_method(self: Tensor, *sizes: Sizes, size: Sizes = ()) -> Tensor:
    """Sum over the dimensions along which a tensor of `size` would be stretched to this one."""
    shape = listed_sizes(sizes or (size,))
    if shape and shape == self.shape:
        return self
    return apply(SUM_TO_SIZE, self if self.is_floating_point() else self.to(int64), shape=shape)


@register_method("repeat")
def _repeat(self: Tensor, *sizes: Sizes, repeats: Sizes = ()) -> Tensor:
    """Lay copies side by side, as many along each dimension as given. Extra counts add some."""
    counts = listed_sizes(sizes or (repeats,))
    if len(counts) < self.ndim:
        raise ShapeError(f"repeat of {self._spec} needs a count for each dimension, not {counts}")
    return tile(self, counts)


@register_method("tile")
def tile(input: Tensor, *repeats: Sizes, dims: Sizes = ()) -> Tensor:
    """Lay copies of `input` side by side: `dims` counts them, from the last dimension back."""
    counts = as_sizes(*repeats) if repeats else as_sizes(dims)
    if any(below(count, 0) for count in counts):
        raise ArgumentError(f"the numbers of repeats cannot be negative, as in {counts}")
    counts = (1,) * (input.ndim - len(counts)) + counts
    sizes = (1,) * (len(counts) - input.ndim) + input.shape
    pairs = list(zip(counts, sizes, strict=True))
    spaced = _reshaped(input, sum(((1, size) for size in sizes), ()))
    copies = apply(EXPAND, spaced, shape=sum(pairs, ()))
    return row_major_copy(apply(RESHAPE, copies, shape=tuple(map(prod, pairs))))


def diagonal_length(rows: int, columns: int, offset: int) -> int:
    return max(0, min(rows + min(offset, 0), columns - max(offset, 0)))


@register_method("diagonal")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The entries with `index[dim2] - index[dim1] == offset`, as a new last dimension."""
    offset = as_size(offset)
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    rows, columns = matrices.shape[-2:]
    # In a flattened matrix, a diagonal is a slice.
    start, step = offset if offset >= 0 else -offset * columns, columns + 1
    stop = start + step * deferred(diagonal_length, rows, columns, offset)
    key = along(input.ndim - 2, Span(start, stop, step))
    flat = _reshaped(matrices, (*matrices.shape[:-2], rows * columns), may_copy=False)
    result = sliced(flat, key)
    *outer, down, across = strides.spelt_out(matrices.shape, matrices._strides)
    result._strides = strides.canonical(result.shape, (*outer, down + across))
    return result


def _require_blocks(name: str, input: Tensor, factor: int, blocks: Shape) -> None:
    """The last three sizes of `input` are multiples of `blocks`."""
    if as_size(factor) < 1:
        raise ArgumentError(f"{name}: the factor must be positive, not {factor}")
    sizes = input.shape[-3:]
    if len(sizes) < 3 or any(differ(s % block, 0) for s, block in zip(sizes, blocks, strict=True)):
        raise ShapeError(
            f"{name} of {input._spec} by {factor}: the input must end in (channels, height, "
            f"width) that are multiples of {blocks}"
        )


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    r = upscale_factor
    _require_blocks("pixel_shuffle", input, r, (r * r, 1, 1))
    *batch, channels, height, width = input.shape
    blocks = reshape(input, *batch, channels // (r * r), r, r, height, width)
    blocks = movedim(blocks, (-4, -3), (-3, -1))
    return row_major_copy(blocks.view(*batch, channels // (r * r), height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    r = downscale_factor
    _require_blocks("pixel_unshuffle", input, r, (1, r, r))
    *batch, channels, height, width = input.shape
    blocks = reshape(input, *batch, channels, height // r, r, width // r, r)
    blocks = movedim(blocks, (-3, -1), (-4, -3))
    return row_major_copy(blocks.view(*batch, channels * r * r, height // r, width // r))
