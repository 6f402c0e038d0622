"""Reading and writing at the positions that a tensor holds, and finding such positions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from wingrad.core.dim import deferred, differ, known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import bool_, int64
from wingrad.core.spec import Shape, canonical_axis
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.numbers import sizes
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.ops.creation import arange
from wingrad.ops.gathering import coordinates_along
from wingrad.ops.joining import cat
from wingrad.ops.sizes import existing_axis, replaced, require_sizes
from wingrad.ops.taking import PUT, PUT_EXTREME, PUT_PRODUCT, TAKE, Lookup, positions_of_nonzero

_REDUCTIONS = {
    "none": (PUT, None),
    "add": (PUT, "sum"),
    "mean": (PUT, "sum"),
    "mul": (PUT_PRODUCT, "prod"),
    "max": (PUT_EXTREME, "amax"),
    "min": (PUT_EXTREME, "amin"),
}


def _leading(indices: Sequence[Tensor]) -> Lookup:
    return Lookup(tuple(range(len(indices))), 0, from_end=True)


def _take(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    return apply(TAKE, x, *indices, lookup=_leading(indices))


def _put(x: Tensor, indices: Sequence[Tensor], updates: Tensor, reduction: str = "none") -> Tensor:
    if reduction not in _REDUCTIONS:
        unsupported("reduction", reduction)
    op, reduce = _REDUCTIONS[reduction]
    if reduction != "mean":
        return apply(op, x, updates, *indices, lookup=_leading(indices), reduce=reduce)
    wide = x.dtype if x.is_floating_point() else int64
    total = _put(x.to(wide), indices, updates.to(wide), "add")
    counts = _put(total.new_ones(x.shape), indices, total.new_ones(()), "add")
    return (total / counts if x.is_floating_point() else total // counts).to(x.dtype)


def _require_shape(name: str, tensor: Tensor, shape: Shape) -> None:
    if tensor.ndim != len(shape) or any(map(differ, tensor.shape, shape)):
        raise ShapeError(f"{name} must have the shape {shape}, not {tensor.shape}")


@importer("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = existing_axis("Gather", axis, x.ndim)
    require_size(replaced(x.shape, axis, *indices.shape), x.dtype)
    return apply(TAKE, x, indices, lookup=Lookup((axis,), axis, from_end=True))


def _whole_slices(x: Tensor, indices: Tensor, axis: int) -> Tensor | None:
    """The vector that `indices` is expanded from, if they select all of each slice along `axis`.

    PyTorch exports `x[rows] = values` so, with an index for every element.
    """
    strides = indices._current()._strides
    if not strides or replaced(indices.shape, axis) != replaced(x.shape, axis):
        return None
    others = zip(replaced(indices.shape, axis), replaced(strides, axis), strict=True)
    if indices.ndim != x.ndim or not all(known(n) and (n == 1 or (n and not s)) for n, s in others):
        return None
    return indices[replaced((0,) * x.ndim, axis, slice(None))]


@importer("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = existing_axis("GatherElements", axis, x.ndim)
    if (vector := _whole_slices(x, indices, axis)) is not None:
        return gather(x, vector, axis=axis)
    return _take(x, coordinates_along("gather", x, axis, indices)[0])


@importer("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = existing_axis("ScatterElements", axis, x.ndim)
    _require_shape("the updates", updates, indices.shape)
    if reduction == "none" and (vector := _whole_slices(x, indices, axis)) is not None:
        return apply(PUT, x, updates, vector, lookup=Lookup((axis,), axis, True), reduce=None)
    return _put(x, coordinates_along("scatter", x, axis, indices)[0], updates, reduction)


def _tuple_length(x: Tensor, indices: Tensor, batch_dims: int = 0) -> int:
    if not 0 <= batch_dims < indices.ndim or batch_dims + indices.shape[-1] > x.ndim:
        raise ShapeError(
            f"the indices {indices.shape}, with {batch_dims} batch dimensions, do not end in "
            f"coordinates of the shape {x.shape}"
        )
    return int(indices.shape[-1])


@importer("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not (length := _tuple_length(x, indices, batch_dims)):
        raise ShapeError(f"the indices {indices.shape} must end in at least one coordinate")
    require_size((*indices.shape[:-1], *x.shape[batch_dims + length :]), x.dtype)
    batch = [
        arange(size).reshape(size, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return _take(x, [*batch, *indices.unbind(-1)])


@importer("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    length = _tuple_length(x, indices)
    _require_shape("the updates", updates, (*indices.shape[:-1], *x.shape[length:]))
    if length:
        return _put(x, indices.unbind(-1), updates, reduction)
    # An empty tuple of coordinates names the whole tensor.
    return _put(x.unsqueeze(0), [indices.new_zeros(indices.shape[:-1])], updates, reduction)[0]


@importer("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    if mode not in ("linear", "circular"):
        unsupported("mode", mode)
    if not canonical_axis(axis, cache.ndim):
        raise ArgumentError(f"axis={axis} is the batch; it must be the axis of the sequence")
    cache, update = cache.movedim(axis, 1), update.movedim(axis, 1)
    _require_shape("the update", update, replaced(cache.shape, 1, update.shape[1]))
    positions = arange(update.shape[1])
    if starts is not None:
        _require_shape("the write indices", starts, cache.shape[:1])
        positions = starts.unsqueeze(1) + positions
    if mode == "circular":
        positions = positions % cache.shape[1]
    return _put(cache, [arange(cache.shape[0]).unsqueeze(1), positions], update).movedim(1, axis)


@importer("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        unsupported("(batch_axis, time_axis)", (batch_axis, time_axis))
    by_time = x.movedim((time_axis, batch_axis), (0, 1))
    _require_shape("the lengths", lengths, by_time.shape[1:2])
    times, samples = arange(by_time.shape[0]).unsqueeze(1), arange(by_time.shape[1])
    sources = (lengths - 1 - times).where(times < lengths, times)
    return _take(by_time, [sources, samples]).movedim(0, time_axis)


@importer("OneHot", settings=(1, 2))
def one_hot(
    indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int
) -> Tensor:
    _require_shape("the values", values, (2,))
    labels, classes = indices.long().unsqueeze(axis), sizes(depth.long().reshape(()))[0]
    require_sizes((classes,))
    require_size((*indices.shape, classes), values.dtype)
    if opset >= 11:
        labels = labels.where(labels >= 0, labels + classes)
    later_axes = labels.ndim - 1 - canonical_axis(axis, labels.ndim)
    return values[1].where(labels == arange(classes).reshape(classes, *[1] * later_axes), values[0])


@importer("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return positions_of_nonzero(x).T


@importer("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    _require_shape("the condition", condition, (condition.numel(),))
    return gather(x.flatten() if axis is None else x, non_zero(condition)[0], axis=axis or 0)


@importer("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts."""
    x = x.flatten() if axis is None else x
    axis = existing_axis("Unique", axis or 0, x.ndim)
    count = x.shape[axis]
    rows = x.detach().movedim(axis, 0).reshape(count, prod(replaced(x.shape, axis)))
    order = arange(count)
    for column in reversed(rows.unbind(1)):  # stable sorts, so the first column counts most
        order = order[column[order].argsort()]
    later, earlier = rows[order[1:]], rows[order[:-1]]
    changes = ((later != earlier) & ~(later.isnan() & earlier.isnan())).any(1)
    is_first = cat([x.new_ones(deferred(min, count, 1), dtype=bool_), changes])
    firsts = order[non_zero(is_first)[0]]
    inverse = (is_first.cumsum(0) - 1)[order.argsort()]
    if not sorted:
        firsts, ranking = firsts.sort()
        inverse = ranking.argsort()[inverse]
    counts = _put(firsts.new_zeros(firsts.shape), [inverse], firsts.new_ones(()), "add")
    return x.index_select(axis, firsts), firsts, inverse, counts
