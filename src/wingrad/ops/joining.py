"""Joining tensors along an axis, and cutting them apart. Each is the other's gradient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from wingrad.core.dim import deferred, differ, known
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import promote_types
from wingrad.core.op import Array, Call, Gradients, Kernel, Op
from wingrad.core.spec import Shape, Spec, canonical_axis, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.core.views import Limit, tie
from wingrad.errors import ArgumentError, DTypeError, ShapeError, type_name
from wingrad.ops.cast import cast
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.sizes import Sizes, as_size, as_sizes, existing_axis, replaced, require_sizes
from wingrad.ops.slicing import SLICE, Span, along, sliced_strides

__all__ = ["cat", "chunk", "roll", "split", "stack", "unbind"]


def _infer_cat(first: Spec, *others: Spec, axis: int) -> Spec:
    require_same_dtype(first, *others)
    shape = list(first.shape)
    for position, other in enumerate(others, 1):
        rest = replaced(other.shape, axis)
        if other.ndim != first.ndim or any(map(differ, rest, replaced(first.shape, axis))):
            raise ShapeError(
                f"the shapes may differ only in dimension {axis}, but tensor 0 has {first.shape} "
                f"and tensor {position} has {other.shape}"
            )
        shape[axis] += other.shape[axis]
    return first.with_shape(tuple(shape))


def _cat_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    return apply_multi(SPLIT, grad, axis=axis, sizes=tuple(x.shape[axis] for x in call.inputs))


def _infer_split(x: Spec, *, axis: int, sizes: Shape) -> list[Spec]:
    require_sizes(sizes)
    if not sizes or differ(sum(sizes), x.shape[axis]):
        raise ShapeError(f"the sizes {sizes} must add up to {x.shape[axis]}, dimension {axis}")
    return [x.with_shape(replaced(x.shape, axis, size)) for size in sizes]


def _split_gradient(call: Call, *grads: Tensor | None, axis: int, sizes: Shape) -> Gradients:
    used = next(grad for grad in grads if grad is not None)
    zero = used.new_zeros(())
    pieces = [
        zero.expand(output.shape) if grad is None else grad
        for grad, output in zip(grads, call.outputs, strict=True)
    ]
    return [apply(CAT, *pieces, axis=axis)]


def _split(x: Array, *, axis: int, sizes: Shape) -> list[Array]:
    return np.split(x, list(accumulate(sizes[:-1])), axis)


# np.concatenate keeps a memory order on which its inputs agree, such as channels-last.
CAT = Op("cat", _infer_cat, lambda *xs, axis: np.concatenate(xs, axis), _cat_gradient)
SPLIT = Op("split", _infer_split, _split, _split_gradient, outdated="carry")

# The ops whose results lie in the memory of their input.
VIEWS = frozenset({EXPAND, PERMUTE, RESHAPE, SLICE, SPLIT})


@SPLIT.kernel("cpu")
def _split_views(x: Spec, *, axis: int, sizes: Shape) -> Kernel:
    before = (slice(None),) * axis
    keys = [(*before, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]
    return lambda array: [array[key] for key in keys]


def listed_tensors(name: str, tensors: Iterable[Tensor]) -> list[Tensor]:
    """The argument of the function `name`, which needs one tensor or more."""
    if isinstance(tensors, Tensor):
        raise DTypeError(f"{name} takes a list of tensors, not a tensor; write {name}([a, b])")
    listed = list(tensors)
    if not listed:
        raise ArgumentError(f"{name} needs at least one tensor")
    for item in listed:
        if not isinstance(item, Tensor):
            raise DTypeError(
                f"{name} takes tensors, not {type_name(item)}; convert with wg.tensor()"
            )
    return listed


def cat(tensors: Iterable[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension, in their common dtype."""
    tensors = listed_tensors("cat", tensors)
    first = tensors[0]._spec
    for other in tensors:
        if other._spec.dtype is not first.dtype or other._spec.shape == (0,):
            tensors = _joinable(tensors)
            break
    return apply(CAT, *tensors, axis=existing_axis("cat", dim, tensors[0].ndim))


def _joinable(tensors: list[Tensor]) -> list[Tensor]:
    dtype = reduce(promote_types, [tensor.dtype for tensor in tensors])
    # As in PyTorch, an empty vector joins anything, so that a loop can start from tensor([]).
    tensors = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors
    return [cast(tensor, dtype) for tensor in tensors]


def stack(tensors: Iterable[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    first, *_ = tensors = listed_tensors("stack", tensors)
    shape = first.shape
    axis = canonical_axis(dim, len(shape) + 1)
    if axis < len(shape) and {tensor.shape for tensor in tensors} == {shape}:
        # Joining along the next axis gives the same order, in two ops however many tensors.
        return apply(
            RESHAPE, cat(tensors, axis), shape=(*shape[:axis], len(tensors), *shape[axis:])
        )
    for position, other in enumerate(tensors):
        if other.ndim != first.ndim or any(map(differ, other.shape, first.shape)):
            raise ShapeError(
                f"stack needs tensors of one shape, but tensor 0 has {first.shape} "
                f"and tensor {position} has {other.shape}"
            )
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def split(tensor: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into pieces of the given sizes, or of one size and a shorter last one."""
    axis = existing_axis("split", dim, tensor.ndim)
    sizes = as_sizes(split_size_or_sections)
    if not isinstance(split_size_or_sections, Sequence) and tensor.shape[axis] != sizes[0]:
        if sizes[0] < 1:
            raise ArgumentError(f"split: the size of a piece must be positive, not {sizes[0]}")
        starts = range(0, max(tensor.shape[axis], 1), sizes[0])
        sizes = tuple(min(sizes[0], tensor.shape[axis] - start) for start in starts)
    pieces = apply_multi(SPLIT, tensor, axis=axis, sizes=sizes)
    spans = [Span(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    return _as_views(pieces, tensor, axis, spans)


def _as_views(
    pieces: list[Tensor], input: Tensor, axis: int, items: Iterable[int | Span]
) -> tuple[Tensor, ...]:
    """One op has cut all the pieces, and one that falls behind derives itself as a slice."""
    source = input._current()
    for piece, item in zip(pieces, items, strict=True):
        key = along(axis, item)
        alike = key if isinstance(item, Span) else along(axis, 0)
        strides = sliced_strides(source._spec.shape, source._strides, alike)
        tie(piece, source, strides, SLICE, {"key": key}, limit=Limit.PIECE)
    return tuple(pieces)


@register_method("split")
def _split_method(self: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into views of the given sizes, or of one size and a shorter last one."""
    return split(self, split_size, dim)


def last_chunk_size(total: int, chunks: int) -> int:
    """A graph has a fixed number of outputs, so a symbolic size must give all the chunks."""
    size = total - (chunks - 1) * -(-total // chunks)
    if total and size < 1:
        raise ShapeError(f"chunk: the size {total} gives fewer than the {chunks} traced chunks")
    return size


@register_method("chunk")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into at most `chunks` pieces of one size and a shorter last one."""
    total = input.shape[existing_axis("chunk", dim, input.ndim)]
    if (chunks := as_size(chunks)) < 1:
        raise ArgumentError(f"chunk: the number of chunks must be positive, not {chunks}")
    size = (total + chunks - 1) // chunks
    if size * chunks == total:
        return split(input, [size] * chunks, dim)
    if known(total):
        return split(input, size, dim)
    return split(input, [size] * (chunks - 1) + [deferred(last_chunk_size, total, chunks)], dim)


@register_method("unbind")
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice along `dim`, without that dimension."""
    axis = existing_axis("unbind", dim, input.ndim)
    if not input.shape[axis]:
        return ()
    shape = replaced(input.shape, axis)
    pieces = apply_multi(SPLIT, input, axis=axis, sizes=(1,) * input.shape[axis])
    pieces = [apply(RESHAPE, piece, shape=shape) for piece in pieces]
    return _as_views(pieces, input, axis, range(len(pieces)))


def wrapped_shift(shift: int, size: int) -> int:
    return shift % size if size else 0


@register_method("roll")
def roll(input: Tensor, shifts: Sizes, dims: Sizes | None = None) -> Tensor:
    """Shift entries along `dims`, wrapping around. Without `dims`, shift in row-major order."""
    if dims is None or not as_sizes(dims):
        return roll(input.flatten(), shifts, 0).reshape_as(input).clone()
    shifts, dims = as_sizes(shifts), as_sizes(dims)
    if len(shifts) != len(dims):
        raise ArgumentError(f"roll needs one shift for each dimension, not {shifts} for {dims}")
    for shift, dim in zip(shifts, dims, strict=True):
        axis = canonical_axis(dim, input.ndim)
        size = input.size(axis)
        moved = deferred(wrapped_shift, shift, size)
        input = apply(CAT, *split(input, (size - moved, moved), axis)[::-1], axis=axis)
    return input
