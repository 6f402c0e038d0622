"""Basic indexing: integers, slices and new axes. `indexing` parses what users write into these."""

from __future__ import annotations

from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.dim import deferred, known
from wingrad.core.dispatch import apply
from wingrad.core.mode import mode
from wingrad.core.op import Array, Call, Gradients, Kernel, Op
from wingrad.core.spec import Shape, Spec, require_same_dtype
from wingrad.core.storage import writable
from wingrad.core.strides import Strides, canonical, spelt_out, typical
from wingrad.core.tensor import Tensor, register_method
from wingrad.core.views import MERGES, Viewing, view_of
from wingrad.errors import IndexingError
from wingrad.ops.sizes import (
    Sizes,
    as_size,
    as_sizes,
    below,
    distinct_axes,
    existing_axis,
    require_stretches,
)

__all__ = ["flip", "narrow", "select"]


class Span(NamedTuple):
    """A Python slice that can be hashed. The step may be negative."""

    start: int | None = None
    stop: int | None = None
    step: int = 1


WHOLE = Span()

# As in NumPy: an int drops an axis, None adds one, and axes past the key's end stay whole.
Key = tuple[int | Span | None, ...]


def along(axis: int, item: int | Span) -> Key:
    """The key that indexes `axis` alone."""
    return (*[WHOLE] * axis, item)


def out_of_range(index: int, axis: int, size: int) -> IndexingError:
    return IndexingError(f"index {index} is out of range for dimension {axis}, of size {size}")


def span_length(size: int, start: int | None, stop: int | None, step: int) -> int:
    return len(range(size)[start:stop:step])


def sliced_shape(shape: Shape, key: Key) -> Shape:
    result, axis = [], 0
    for item in key:
        if item is None:
            result.append(1)
            continue
        size = shape[axis]
        if isinstance(item, Span):
            is_whole = item in (WHOLE, Span(step=-1))
            result.append(size if is_whole else deferred(span_length, size, *item))
        elif known(item, size) and not -size <= item < size:
            raise out_of_range(item, axis, size)
        axis += 1
    return (*result, *shape[axis:])


@lru_cache(maxsize=1024)
def sliced_strides(shape: Shape, strides: Strides, key: Key) -> Strides:
    own, result = iter(spelt_out(shape, strides)), []
    for item in key:
        if item is None:
            result.append(1)
        elif isinstance(item, Span):
            result.append(next(own) * typical(item.step))
        else:
            next(own)
    return canonical(sliced_shape(shape, key), (*result, *own))


def numpy_key(key: Key) -> tuple[Any, ...]:
    return tuple([slice(*item) if isinstance(item, Span) else item for item in key])


def _unslice(part: Array, *, key: Key, shape: Shape) -> Array:
    result = np.zeros_like(part, shape=shape)
    result[numpy_key(key)] = part
    return result


def _infer_slice_put(x: Spec, values: Spec, *, key: Key) -> Spec:
    require_same_dtype(x, values)
    require_stretches(values.shape, sliced_shape(x.shape, key))
    return x


def _slice_put(x: Array, values: Array, *, key: Key) -> Array:
    result: Array = writable(x)
    result[numpy_key(key)] = values
    return result


def _slice_put_gradient(call: Call, grad: Tensor, *, key: Key) -> Gradients:
    return (
        apply(SLICE_PUT, grad, grad.new_zeros(()), key=key) if call.needs[0] else None,
        apply(SLICE, grad, key=key) if call.needs[1] else None,
    )


SLICE: Op = Op(
    "slice",
    lambda x, key: x.with_shape(sliced_shape(x.shape, key)),
    lambda x, key: x[numpy_key(key)],
    lambda call, grad, key: [apply(UNSLICE, grad, key=key, shape=call.inputs[0].shape)],
    outdated="carry",
)
# The adjoint of SLICE: the part in its place among zeros.
UNSLICE: Op = Op(
    "unslice",
    lambda part, key, shape: part.with_shape(shape),
    _unslice,
    lambda call, grad, key, shape: [apply(SLICE, grad, key=key)],
)
SLICE_PUT: Op = Op("slice_put", _infer_slice_put, _slice_put, _slice_put_gradient)


def _merge(shape: Shape, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any] | None:
    items = [*first["key"], *second["key"]]
    numbers = [n for item in items for n in (item if isinstance(item, Span) else [item])]
    if None in items or not known(*shape, *numbers):
        return None
    chosen: list[Any] = [range(size) for size in shape]
    for key in (first["key"], second["key"]):
        left = [axis for axis, each in enumerate(chosen) if isinstance(each, range)]
        for axis, item in zip(left, numpy_key(key), strict=False):
            chosen[axis] = chosen[axis][item]
    return {"key": tuple(Span(r.start, r.stop, r.step) if type(r) is range else r for r in chosen)}


MERGES[SLICE] = _merge


@SLICE.kernel("cpu")
def _slice_view(x: Spec, *, key: Key) -> Kernel:
    """Translating the key costs more than using it, so that happens once for each signature."""
    return itemgetter(numpy_key(key))


def sliced(input: Tensor, key: Key) -> Tensor:
    """The view that `key` selects."""
    x = input if mode.recorder is None else input._current()
    return view_of(x, _slicing(x._spec, x._strides, key))


@lru_cache(maxsize=4096)
def _slicing(x: Spec, strides: Strides, key: Key) -> Viewing:
    if strides is None and len(key) == 1 and type(key[0]) is int:  # rows have no gaps
        return Viewing(SLICE, x, lambda: None, key=key)
    return Viewing(SLICE, x, partial(sliced_strides, x.shape, strides, key), key=key)


@register_method("select")
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    key = along(existing_axis("select", dim, input.ndim), as_size(index))
    return sliced(input, key)


@register_method("narrow")
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` entries along `dim`, from `start`."""
    axis = existing_axis("narrow", dim, input.ndim)
    size, start, length = input.shape[axis], as_size(start), as_size(length)
    first = start + size if below(start, 0) else start
    if below(first, 0) or below(length, 0) or below(size, first + length):
        raise IndexingError(
            f"narrow: {length} entries from index {start} do not fit dimension {dim}, "
            f"of size {size}"
        )
    key = along(axis, Span(first, first + length))
    return sliced(input, key)


@register_method("flip")
def flip(input: Tensor, *axes_to_flip: Sizes, dims: Sizes = ()) -> Tensor:
    """`input` in reverse order along each of `dims`."""
    axes = distinct_axes(as_sizes(*axes_to_flip) if axes_to_flip else dims, input.ndim)
    key = tuple(Span(step=-1) if axis in axes else WHOLE for axis in range(input.ndim))
    return apply(SLICE, input, key=key).clone()
