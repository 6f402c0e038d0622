"""Views and copies. Wingrad's ops do not mind strides, so a copy is its source."""

from __future__ import annotations

import operator

from torch.fx import Node

from wingrad.core.dim import known, suppose
from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape, canonical_axis
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.nodes import example_of
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import joining, linalg, movement, slicing
from wingrad.ops.creation import arange
from wingrad.ops.sizes import distinct_axes, replaced
from wingrad.ops.slicing import SLICE_PUT, UNSLICE, Key, Span, along
from wingrad.ops.taking import PUT, TAKE, Lookup

_LARGEST_INDEX = 2**63 - 1

lowers(aten.permute.default)(movement.permute)
lowers(aten.t.default)(movement.t)
lowers(aten.transpose.int)(movement.transpose)
lowers(aten.unsqueeze.default)(movement.unsqueeze)
lowers(aten.diagonal.default)(movement.diagonal)
lowers(aten.repeat.default)(movement.tile)
lowers(aten.select.int)(slicing.select)
lowers(aten.flip.default)(slicing.flip)
lowers(aten.cat.default)(joining.cat)
lowers(aten.stack.default)(joining.stack)
lowers(aten.unbind.int)(joining.unbind)
lowers(aten.roll.default)(joining.roll)
lowers(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)(joining.split)
lowers(aten.tril.default)(linalg.tril)
lowers(aten.triu.default)(linalg.triu)


@lowers(aten.alias.default, aten.clone.default, aten.lift_fresh_copy.default)
def same(x: Tensor) -> Tensor:
    return x


@lowers(aten.detach.default)
def detach(x: Tensor) -> Tensor:
    return x.detach()


@lowers(aten.copy.default, aten.fill.Tensor)
def copy(target: Tensor, source: Tensor) -> Tensor:
    return source.to(target.dtype).expand(target.shape)


@lowers(aten.view.default, aten._unsafe_view.default)
def view(x: Tensor, size: Shape) -> Tensor:
    return x.reshape(size)


@lowers(aten.expand.default)
def expand(x: Tensor, size: Shape, *, implicit: bool) -> Tensor:
    return x.expand(size)


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(x: Tensor, dims: Shape | int | None = None) -> Tensor:
    axes = range(x.ndim) if dims is None else distinct_axes(dims, x.ndim)
    sizes = enumerate(x.shape)
    return x.reshape([n for axis, n in sizes if not (axis in axes and suppose(operator.eq, n, 1))])


@lowers(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(x: Tensor, size: int, dim: int, *, node: Node) -> tuple[Tensor, ...]:
    if known(size, total := x.shape[dim]):
        return joining.split(x, size, dim)
    whole = len(example_of(node)) - 1  # PyTorch has made sure of the count
    return joining.split(x, [size] * whole + [total - size * whole], dim)


def _key(shape: Shape, dim: int, start: int | None, end: int | None, step: int) -> Key:
    axis = canonical_axis(dim, len(shape))
    reaches_end = end in (_LARGEST_INDEX, shape[axis])
    return along(axis, Span(None if start == 0 else start, None if reaches_end else end, step))


def _place(bound: int, size: int) -> int | None:
    """A slice's bound, counted from the front; None if it may have to be clipped."""
    if bound == size or suppose(_is_within, bound, size):
        return bound
    return size + bound if suppose(_is_within, -bound - 1, size - 1) else None


def _is_within(bound: int, size: int) -> bool:
    return 0 <= bound <= size


@lowers(aten.slice.Tensor)
def slice_(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    part = slicing.sliced(x, _key(x.shape, dim, start, end, step))
    axis = canonical_axis(dim, x.ndim)
    size = x.shape[axis]
    if step != 1 or known(part.shape[axis]) or part.shape[axis] == size:
        return part
    # A length that is a polynomial is known to equal the other sizes that it meets.
    first = _place(start, size) if start is not None and start != 0 else 0
    last = size if end is None or end == _LARGEST_INDEX else _place(end, size)
    if first is None or last is None or not suppose(operator.le, first, last):
        return part
    return part.reshape(replaced(x.shape, axis, last - first))


@lowers(aten.slice_backward.default)
def slice_backward(grad: Tensor, shape: Shape, dim: int, start: int, end: int, step: int) -> Tensor:
    key = _key(shape, dim, start, end, step)
    return grad if key[-1] == slicing.WHOLE else apply(UNSLICE, grad, key=key, shape=shape)


@lowers(aten.select_backward.default)
def select_backward(grad: Tensor, shape: Shape, dim: int, index: int) -> Tensor:
    return apply(UNSLICE, grad, key=along(canonical_axis(dim, len(shape)), index), shape=shape)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    x: Tensor, source: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    key = _key(x.shape, dim, start, end, step)
    if key[-1] == slicing.WHOLE:
        return copy(x, source)
    return apply(SLICE_PUT, x, source.to(x.dtype), key=key)


@lowers(aten.select_scatter.default)
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    return apply(SLICE_PUT, x, source.to(x.dtype), key=along(canonical_axis(dim, x.ndim), index))


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(x: Tensor, source: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    steps = arange(source.shape[-1])
    places = {
        canonical_axis(dim1, x.ndim): steps + max(-offset, 0),
        canonical_axis(dim2, x.ndim): steps + max(offset, 0),
    }
    axes = tuple(sorted(places))
    lookup = Lookup(axes, x.ndim - 2)
    return apply(PUT, x, source.to(x.dtype), *[places[a] for a in axes], lookup=lookup, reduce=None)


@lowers(aten.unfold.default)
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """Windows along `dim`, whose entries become a new last dimension."""
    if not x.ndim:
        return x.reshape(1)[:size]
    axis = canonical_axis(dim, x.ndim)
    count = (x.shape[axis] - size) // step + 1
    if size == step:
        windows = x.narrow(axis, 0, count * size).reshape(replaced(x.shape, axis, count, size))
    else:
        places = arange(count).unsqueeze(1) * step + arange(size)
        windows = apply(TAKE, x, places, lookup=Lookup((axis,), axis))
    return windows.movedim(axis + 1, -1)


@lowers(aten.unfold_backward.default)
def unfold_backward(grad: Tensor, shape: Shape, *windows: int) -> Tensor:
    return pulled_back(grad, lambda x: unfold(x, *windows), grad.new_zeros(shape))[0]
