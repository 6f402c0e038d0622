"""Gathering and scattering by tensors of indices.

As in PyTorch, a negative index counts from the end in `x[indices]` and in `index_fill`, and is an
error in the others.
"""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.dim import equal
from wingrad.core.dispatch import apply
from wingrad.core.dtype import bool_, uint8
from wingrad.core.spec import Shape, broadcast_shapes, canonical_axis
from wingrad.core.tensor import Tensor
from wingrad.errors import IndexingError
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.ops import gathering, indexing
from wingrad.ops.counting import read_sizes
from wingrad.ops.elementwise import where
from wingrad.ops.joining import cat
from wingrad.ops.promotion import as_operand
from wingrad.ops.taking import PUT, TAKE, Lookup

Indices = Sequence[Tensor | None]  # None leaves an axis whole

lowers(aten.index_select.default)(gathering.index_select)
lowers(aten.index_add.default)(gathering.index_add)
lowers(aten.scatter_add.default)(gathering.scatter_add)
lowers(aten.scatter_reduce.two)(gathering.scatter_reduce)
lowers(aten.nonzero.default)(indexing.nonzero)
lowers(aten.masked_select.default)(indexing.masked_select)


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (bool_, uint8)


def _require_fit(mask: Tensor, x: Tensor, axis: int) -> None:
    masked = x.shape[axis : axis + mask.ndim]
    if not mask.ndim:
        decline("a mask without dimensions")
    if len(masked) != mask.ndim or not all(map(equal, mask.shape, masked)):
        raise IndexingError(f"the mask {mask.shape} does not match {x.shape} at dimension {axis}")


def _lookup(x: Tensor, indices: Indices) -> tuple[list[Tensor], Lookup]:
    """The indices' dimensions take the place of the indexed axes if those are neighbours."""
    found: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        columns: Sequence[Tensor] = [] if index is None else [index]
        if index is not None and _is_mask(index):
            _require_fit(index, x, axis)
            columns = index.nonzero(as_tuple=True)
        found.update(enumerate(columns, axis))
        axis += max(len(columns), 1)
    axes = tuple(found)
    are_neighbours = axes[-1] - axes[0] == len(axes) - 1
    return [*found.values()], Lookup(axes, axes[0] if are_neighbours else 0, from_end=True)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Indices) -> Tensor:
    tensors, lookup = _lookup(x, indices)
    return apply(TAKE, x, *tensors, lookup=lookup)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    values = values.to(x.dtype)
    while values.shape[:1] == (1,):
        values = values.squeeze(0)
    (axis, mask), *others = [pair for pair in enumerate(indices) if pair[1] is not None]
    assert mask is not None
    trailing = x.ndim - axis - mask.ndim
    if _is_mask(mask) and not others and values.ndim <= trailing:
        # The same values go everywhere, so the count of the mask does not matter.
        _require_fit(mask, x, axis)
        mask = mask.bool().reshape(mask.shape + (1,) * trailing)
        return where(mask, x + values if accumulate else values, x)
    tensors, lookup = _lookup(x, indices)
    return apply(PUT, x, values, *tensors, lookup=lookup, reduce="sum" if accumulate else None)


def _put_along(x: Tensor, dim: int, index: Tensor, values: Tensor, from_end: bool) -> Tensor:
    axis = canonical_axis(dim, x.ndim)
    lookup, vector = Lookup((axis,), axis, from_end), index.reshape(index.numel())
    written = apply(PUT, x.reshape(x.shape or 1), values, vector, lookup=lookup, reduce=None)
    return written.reshape(x.shape)


@lowers(aten.index_copy.default)
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _put_along(x, dim, index, source, from_end=False)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    return _put_along(x, dim, index, as_operand(value, x.dtype, x), from_end=True)


@lowers(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    return gathering.gather(x, dim, index)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(
    x: Tensor, dim: int, index: Tensor, source: Tensor | float, *, reduce: str | None = None
) -> Tensor:
    if reduce == "multiply":
        factors = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
        return gathering.scatter_reduce(x, dim, index, factors, "prod")
    return gathering.scatter(x, dim, index, source, reduce=reduce)


@lowers(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A running count numbers the mask's entries from 1, so no size depends on its values."""
    shape = broadcast_shapes(x.shape, mask.shape)
    chosen = mask.expand(shape).flatten()
    values = cat([source.new_zeros(1), source.flatten()]).index_select(0, chosen.cumsum(0))
    return where(mask, values.reshape(shape), x)


@lowers(aten.masked_scatter_backward.default)
def masked_scatter_backward(grad: Tensor, mask: Tensor, sizes: Shape) -> Tensor:
    return pulled_back(grad, lambda x: masked_scatter(grad, mask, x), grad.new_zeros(sizes))[0]


@lowers(aten.repeat_interleave.Tensor)
def repeated_positions(counts: Tensor, *, output_size: int | None) -> Tensor:
    total = read_sizes(counts.sum())[0] if output_size is None else output_size
    return apply(gathering.REPEATED_POSITIONS, counts, total=total).to(counts.dtype)


@lowers(aten.embedding.default)
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    rows = apply(TAKE, weight, indices, lookup=Lookup((0,), 0))
    if weight.requires_grad and scale_grad_by_freq:
        decline("scale_grad_by_freq")
    if weight.requires_grad and padding_idx >= 0:
        return where((indices == padding_idx).unsqueeze(-1), rows.detach(), rows)
    return rows


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    indices, grad = indices.flatten(), grad.reshape(indices.numel(), grad.shape[-1])
    if scale_grad_by_freq:
        counts = grad.new_zeros(rows).index_add(0, indices, grad.new_ones(indices.shape))
        grad = grad / counts.index_select(0, indices).unsqueeze(1)
    if padding_idx >= 0:
        grad = grad.masked_fill((indices == padding_idx).unsqueeze(1), 0)
    return grad.new_zeros(rows, grad.shape[1]).index_add(0, indices, grad)
