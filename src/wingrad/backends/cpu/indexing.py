"""Reading and writing at the positions that tensors hold: gathers, scatters and embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.kernels import NEVER, EagerKernel, native
from wingrad.backends.cpu.launches import Launches, is_native
from wingrad.backends.cpu.views import Order, View, order_of
from wingrad.core.dtype import bool_, float16, int32, int64, uint64
from wingrad.core.spec import Shape, Spec, broadcast_shapes
from wingrad.ops.cast import CAST
from wingrad.ops.taking import PUT, TAKE, Lookup


def _can_take(x: Spec, *indices: Spec, lookup: Lookup) -> bool:
    ndim = x.ndim - len(indices) + max(index.ndim for index in indices)
    return ndim <= _native.MOST_AXES and all(index.dtype is not uint64 for index in indices)


def _can_put(x: Spec, values: Spec, *indices: Spec, lookup: Lookup, reduce: str | None) -> bool:
    return _can_take(x, *indices, lookup=lookup) and not (reduce and x.dtype in (bool_, float16))


def _selected(indices: Sequence[View]) -> Shape:
    return broadcast_shapes(*(index.shape for index in indices))


def _in_front(view: View, axes: Sequence[int]) -> View:
    return view.permuted(*axes, *(axis for axis in range(view.ndim) if axis not in axes))


def selection(
    launches: Launches, x: View, part: View, indices: Sequence[View], lookup: Lookup
) -> tuple[Any, ...]:
    """The arguments of "take" and "put", for the `part` of `x` that the indices name."""
    own = range(lookup.position, lookup.position + part.ndim - x.ndim + len(indices))
    wide = [
        index if index.dtype in (int32, int64) else launches.apply(CAST, index, dtype=int64)
        for index in indices
    ]
    stretched = [index.broadcast_to(part.shape[own.start : own.stop]) for index in wide]
    return _in_front(x, lookup.axes), _in_front(part, own), lookup.from_end, len(wide), stretched


def _order_of_part(x: View, rank: int, lookup: Lookup) -> Order:
    """That of `x`, with the `rank` axes of the indices in the place of the outermost they index."""
    others = [axis for axis in range(x.ndim) if axis not in lookup.axes]
    places = {axis: [i + rank * (i >= lookup.position)] for i, axis in enumerate(others)}
    order = order_of(x)
    places[min(lookup.axes, key=order.index)] = [*range(lookup.position, lookup.position + rank)]
    return tuple(place for axis in order for place in places.get(axis, ()))


@native(TAKE, accepts=_can_take, takes_empty=True, eager_from=1024)
def _take(launches: Launches, x: View, *indices: View, lookup: Lookup) -> View:
    order = _order_of_part(x, max(index.ndim for index in indices), lookup)
    part = launches.result(order, may_have_gaps=True)
    launches.add("take", selection(launches, x, part, indices, lookup))
    return part


@native(PUT, accepts=_can_put, takes_empty=True, eager_from=NEVER)
def _put(
    launches: Launches, x: View, values: View, *indices: View, lookup: Lookup, reduce: str | None
) -> View:
    others = [size for axis, size in enumerate(x.shape) if axis not in lookup.axes]
    shape = (*others[: lookup.position], *_selected(indices), *others[lookup.position :])
    result = launches.copy(x, launches.result(order_of(x), over=x))
    arguments = selection(launches, result, values.broadcast_to(shape), indices, lookup)
    launches.add("put", reduce == "sum", arguments)
    return result


@PUT.kernel("cpu")
def _eager_sums(*specs: Spec, **attrs: Any) -> EagerKernel | None:
    """An assignment is left to NumPy, which writes into a donated array of any layout."""
    is_served = attrs["reduce"] and is_native(PUT, specs, attrs)
    return EagerKernel(PUT, specs, attrs) if is_served else None
