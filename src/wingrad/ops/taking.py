"""Reading and writing at positions that tensors hold: the two ops behind all advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, int64
from wingrad.core.op import Array, Call, Gradients, Keeps, Op
from wingrad.core.spec import Shape, Spec, broadcast_shapes, require_same_dtype
from wingrad.core.storage import is_donated, writable
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, IndexingError, ShapeError
from wingrad.ops.counting import read_sizes
from wingrad.ops.creation import arange
from wingrad.ops.sizes import require_stretches
from wingrad.ops.slicing import out_of_range


class Lookup(NamedTuple):
    """How index tensors, which broadcast together, select from a tensor."""

    axes: tuple[int, ...]  # the axis that each one indexes, in rising order
    position: int  # how many of the other axes come before the indices' dimensions in the result
    from_end: bool = False  # whether a negative index counts from the end, or is an error


_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}


def _infer_take(x: Spec, *indices: Spec, lookup: Lookup) -> Spec:
    for index in indices:
        if index.dtype.kind is not Kind.INTEGER:
            raise DTypeError(f"indices must be integers, not {index.dtype.name}; use .long()")
    try:
        selected = broadcast_shapes(*(index.shape for index in indices))
    except ShapeError as error:
        raise IndexingError(f"the indices must broadcast together, but {error}") from None
    others = [size for axis, size in enumerate(x.shape) if axis not in lookup.axes]
    return x.with_shape((*others[: lookup.position], *selected, *others[lookup.position :]))


def checked_indices(indices: Sequence[Array], shape: Shape, lookup: Lookup) -> tuple[Array, ...]:
    """`indices`, broadcast together, once each is known to lie inside its axis."""
    broadcast = np.broadcast_arrays(*indices)
    if broadcast[0].size:
        for index, axis in zip(indices, lookup.axes, strict=True):
            size = shape[axis]
            for extreme in (int(index.max()), int(index.min())):
                if not (-size if lookup.from_end else 0) <= extreme < size:
                    raise out_of_range(extreme, axis, size)
    return tuple(broadcast)


def _moved_to_front(array: Array, axes: Sequence[int]) -> Array:
    return array.transpose(*axes, *(axis for axis in range(array.ndim) if axis not in axes))


def _take(x: Array, *indices: Array, lookup: Lookup) -> Array:
    indices = checked_indices(indices, x.shape, lookup)
    taken: Array = np.asarray(_moved_to_front(x, lookup.axes)[indices])
    rank = indices[0].ndim
    return _moved_to_front(taken, range(rank, rank + lookup.position))


def _take_gradient(call: Call, grad: Tensor, *, lookup: Lookup) -> Gradients:
    x, *indices = call.inputs
    zeros = grad.new_zeros(()).expand(x.shape)
    return [apply(PUT, zeros, grad, *indices, lookup=lookup, reduce="sum"), *[None] * len(indices)]


def _infer_put(x: Spec, values: Spec, *indices: Spec, lookup: Lookup, reduce: str | None) -> Spec:
    require_same_dtype(x, values)
    require_stretches(values.shape, _infer_take(x, *indices, lookup=lookup).shape)
    return x


def _put(x: Array, values: Array, *indices: Array, lookup: Lookup, reduce: str | None) -> Array:
    indices = checked_indices(indices, x.shape, lookup)
    if not indices[0].size:
        return writable(x)  # type: ignore[no-any-return]
    # Seen with the indexed axes in front, x is a table, and each index names one of its rows.
    table = _moved_to_front(x, lookup.axes)
    sizes, others = table.shape[: len(indices)], table.shape[len(indices) :]
    first, width = lookup.position, prod(others)
    values = np.broadcast_to(values, (*others[:first], *indices[0].shape, *others[first:]))
    values = _moved_to_front(values, range(first, first + indices[0].ndim))
    if reduce is None and is_donated(x):
        table[indices] = values
        return x
    result = table.copy(order="C")
    rows = np.ravel_multi_index([index.astype(np.intp) for index in indices], sizes, mode="wrap")
    values = values.reshape(rows.size, width)
    if reduce is None:
        result.reshape(prod(sizes), width)[rows.ravel()] = values
    else:
        # ufunc.at is some ten times faster on flat arrays than on rows.
        cells = rows.reshape(-1, 1) * width + np.arange(width)
        _REDUCERS[reduce].at(result.reshape(-1), cells.ravel(), values.ravel())
    return np.moveaxis(result, range(len(indices)), lookup.axes)


def _is_last_write(x: Tensor, indices: Sequence[Tensor], lookup: Lookup) -> Tensor:
    """For each value of an assignment, whether no later one overwrites it."""
    selected = broadcast_shapes(*(index.shape for index in indices))
    order = arange(prod(selected), device=x.device).reshape(selected)
    cells = order.new_zeros([x.shape[axis] for axis in lookup.axes])
    all_axes = Lookup(tuple(range(cells.ndim)), 0, lookup.from_end)
    winners = apply(PUT, cells, order, *indices, lookup=all_axes, reduce=None)
    is_last = apply(TAKE, winners, *indices, lookup=all_axes) == order
    return is_last.reshape((*selected, *[1] * (x.ndim - cells.ndim - lookup.position)))


def _put_gradient(call: Call, grad: Tensor, *, lookup: Lookup, reduce: str | None) -> Gradients:
    x, _, *indices = call.inputs
    of_x = of_values = None
    if call.needs[0]:
        zero = grad.new_zeros(())
        of_x = grad if reduce else apply(PUT, grad, zero, *indices, lookup=lookup, reduce=None)
    if call.needs[1]:
        of_values = apply(TAKE, grad, *indices, lookup=lookup)
        if not reduce:
            of_values = of_values.masked_fill(~_is_last_write(x, indices, lookup), 0)
    return [of_x, of_values, *[None] * len(indices)]


def _put_extreme_gradient(call: Call, grad: Tensor, *, lookup: Lookup, reduce: str) -> Gradients:
    """Entries that tie for an extreme share its gradient evenly."""
    x, values, *indices = call.inputs
    x_wins = (x == call.output).to(grad.dtype)
    value_wins = (values == apply(TAKE, call.output, *indices, lookup=lookup)).to(grad.dtype)
    share = grad / apply(PUT, x_wins, value_wins, *indices, lookup=lookup, reduce="sum")
    of_values = value_wins * apply(TAKE, share, *indices, lookup=lookup)
    return [x_wins * share, of_values, *[None] * len(indices)]


def _put_product_gradient(call: Call, grad: Tensor, *, lookup: Lookup, reduce: str) -> Gradients:
    """A value's gradient is the product of the others in its cell, found without dividing by 0."""
    x, values, *indices = call.inputs
    is_zero = (values == 0).to(int64)
    zeros = apply(PUT, is_zero.new_zeros(x.shape), is_zero, *indices, lookup=lookup, reduce="sum")
    factors = values + is_zero
    product = apply(PUT_PRODUCT, grad * x, factors, *indices, lookup=lookup, reduce=reduce)
    of_values = apply(TAKE, product, *indices, lookup=lookup) / factors
    meets_zero = apply(TAKE, zeros, *indices, lookup=lookup) > is_zero
    of_x = apply(PUT_PRODUCT, grad, values, *indices, lookup=lookup, reduce=reduce)
    return [of_x, of_values.masked_fill(meets_zero, 0), *[None] * len(indices)]


def _inputs_from(first: int) -> Keeps:
    """Keeps the index tensors, however many there are."""
    return lambda needs: tuple(range(first, len(needs)))


TAKE = Op("index", _infer_take, _take, _take_gradient, keeps=_inputs_from(1))
# With `reduce` None the last write to a cell stays; with "sum" all of them are added to it.
PUT = Op("index_put", _infer_put, _put, _put_gradient, keeps=_inputs_from(2))
# The same for "amax" and "amin", whose gradient has to keep more.
PUT_EXTREME = Op(
    "index_put_extreme", _infer_put, _put, _put_extreme_gradient, keeps=True, keeps_outputs=True
)
PUT_PRODUCT: Op = Op("index_put_product", _infer_put, _put, _put_product_gradient, keeps=True)

NONZERO = Op(
    "nonzero",
    lambda x, count: Spec((count, x.ndim), int64, x.device),
    lambda x, count: np.argwhere(x).astype(np.int64, copy=False),
)


def positions_of_nonzero(x: Tensor) -> Tensor:
    """One row of coordinates for each nonzero entry. Its shape depends on the values of `x`."""
    values = x._current()._data
    if isinstance(values, np.ndarray):
        return apply(NONZERO, x, count=int(np.count_nonzero(values)))
    if not x.ndim:  # which ONNX's runtimes take for a vector
        return positions_of_nonzero(x.reshape(1))[:, :0]
    return apply(NONZERO, x, count=read_sizes(x.count_nonzero())[0])
