"""The ops that do no arithmetic. Most are other views of a buffer, and the rest are copies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from wingrad.backends.cpu.kernels import NEVER, SMALL, always, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import Source, View, order_of
from wingrad.core.dim import Dim, equal, known
from wingrad.core.dtype import DType, bool_, float16
from wingrad.core.spec import Shape
from wingrad.errors import ShapeError
from wingrad.ops.cast import BARRIER, CLONE
from wingrad.ops.creation import ARANGE, FULL, fits, require_fit
from wingrad.ops.joining import CAT, SPLIT
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.slicing import SLICE, SLICE_PUT, UNSLICE, Key

# NumPy's own views and copies serve eager mode.
_any_dtype: dict[str, Any] = {"accepts": always, "takes_empty": True, "eager_from": NEVER}


@native(BARRIER, **_any_dtype)
def _barrier(launches: Launches, x: View) -> View:
    return x


@native(CLONE, **_any_dtype)
def _clone(launches: Launches, x: View) -> View:
    return x


@native(RESHAPE, **_any_dtype)
def _reshape(launches: Launches, x: View, *, shape: Shape) -> View:
    if not all(shape):
        return launches.result()
    if _shuffles_channels(x, shape):
        x = launches.dense(x, (0, *range(3, x.ndim), 1, 2))
    return launches.reshape(x, *shape)


def _shuffles_channels(x: View, shape: Shape) -> bool:
    """Whether it joins two axes of channels that lie last but swapped, as ShuffleNet does."""
    joins = x.ndim > 3 and shape == (x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:])
    return joins and x.shape[2] in range(2, 9) and x.strides[1] == 1 and x.reshaped(shape) is None


@native(PERMUTE, **_any_dtype)
def _permute(launches: Launches, x: View, *, axes: Shape) -> View:
    return x.permuted(*axes)


@native(EXPAND, **_any_dtype)
def _expand(launches: Launches, x: View, *, shape: Shape) -> View:
    return x.broadcast_to(shape)


@native(SLICE, **_any_dtype)
def _slice(launches: Launches, x: View, *, key: Key) -> View:
    return x.sliced(key)


def _pieces(whole: View, axis: int, sizes: Sequence[int]) -> list[View]:
    if not equal(sum(sizes), whole.shape[axis]):
        raise ShapeError("the sizes of the pieces do not add up")
    starts = accumulate(sizes, initial=0)
    return [whole.narrowed(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@native(SPLIT, **_any_dtype)
def _split(launches: Launches, x: View, *, axis: int, sizes: Shape) -> list[View]:
    return _pieces(x, axis, sizes)


@native(CAT, accepts=always, takes_empty=True, eager_from=4 * SMALL)
def _cat(launches: Launches, *pieces: View, axis: int) -> View:
    """A graph has its products write their pieces in place, and those need no copy."""
    sizes = [piece.shape[axis] for piece in pieces]
    result = pieces[0].narrowed(axis, 0, sum(sizes))
    if not all(map(_is_same, pieces, _pieces(result, axis, sizes))) or not result.strides[axis]:
        # A piece that is one entry thick has no place for the joined axis in its memory order.
        thick = [piece for piece in pieces if piece.shape[axis] != 1]
        if pieces[0].buffer.source == Source.GIVEN and not known(sizes[0]):
            thick = [pieces[0]]  # a growing cache, which comes back to the program as it leaves
        result = launches.result(order_of(*thick) if thick else None, may_have_gaps=True)
        for piece, place in zip(pieces, _pieces(result, axis, sizes), strict=True):
            if not _is_same(piece, place):
                launches.add("copy", piece, place)
    return result


def _is_same(first: View, second: View) -> bool:
    axes = zip(first.shape, first.strides, second.strides, strict=True)
    is_alike = first.shape == second.shape and all(n == 1 or a == b for n, a, b in axes)
    return is_alike and first.buffer is second.buffer and first.offset == second.offset


@native(SLICE_PUT, **_any_dtype)
def _slice_put(launches: Launches, x: View, values: View, *, key: Key) -> View:
    result = launches.copy(x, launches.result(order_of(x), over=x))
    launches.copy(values, result.sliced(key))
    return result


@native(
    UNSLICE,
    accepts=lambda part, **_: part.dtype is not float16,
    takes_empty=True,
    eager_from=4 * SMALL,
)
def _unslice(launches: Launches, part: View, *, key: Key, shape: Shape) -> View:
    result = launches.result(order_of(part) if part.ndim == len(shape) else None)
    launches.copy(launches.filled(0, dtype=part.dtype), result)
    launches.copy(part, result.sliced(key))
    return result


def _can_count(*, dtype: DType, shape: Shape, device: Any, **numbers: Any) -> bool:
    """The reference has the errors and the conversions for all other numbers."""

    def is_exact(number: Any) -> bool:
        if dtype is bool_:
            return "value" in numbers and isinstance(number, int) and number in (0, 1)
        if isinstance(number, float):
            return dtype.is_floating_point and fits(number, dtype)
        return isinstance(number, Dim) or (abs(number) < 2**63 and fits(number, dtype))

    return dtype is not float16 and all(map(is_exact, numbers.values()))


@native(FULL, accepts=_can_count, takes_empty=True, eager_from=NEVER)
def _full(launches: Launches, *, shape: Shape, value: float, dtype: DType, device: Any) -> View:
    launches.choose(require_fit, value, dtype)  # a size may outgrow a narrow integer
    return launches.filled(value, shape, dtype)


@native(ARANGE, accepts=_can_count, takes_empty=True, eager_from=NEVER)
def _arange(launches: Launches, *, start: float, step: float, **_: Any) -> View:
    launches.add("count", result := launches.result(), start, step)
    return result
