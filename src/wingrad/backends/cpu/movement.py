"""The ops that only copy, where the copy is large enough to share among threads."""

from __future__ import annotations

from itertools import accumulate
from math import prod

import numpy as np

from wingrad.backends.cpu.arrays import (
    are_native,
    copy_into,
    empty,
    empty_channels_last,
    images,
    order_of,
)
from wingrad.core.op import Array, Kernel, Writer
from wingrad.core.spec import Shape, Spec
from wingrad.ops.fused import CAT_IN_PLACE, CHANNELS_LAST
from wingrad.ops.joining import CAT
from wingrad.ops.resize import RESIZE, Sampling, repeats

_SMALL = 16384


@CAT.kernel("cpu")
def _cat(*specs: Spec, axis: int) -> Kernel:
    first = specs[0].shape
    shape = (*first[:axis], sum(spec.shape[axis] for spec in specs), *first[axis + 1 :])
    if not are_native(*specs) or prod(shape) < _SMALL * len(specs):
        return lambda *arrays: np.concatenate(arrays, axis)

    def kernel(*arrays: Array) -> Array:
        # A piece that is one entry thick has no place for the joined axis in its memory order.
        thick = [array for array in arrays if array.shape[axis] > 1]
        result, start = empty(shape, order_of(*thick) if thick else None), 0
        for array in arrays:
            end = start + array.shape[axis]
            copy_into(result[(slice(None),) * axis + (slice(start, end),)], array)
            start = end
        return result

    return kernel


@CAT_IN_PLACE.kernel("cpu")
def _cat_in_place(*specs: Spec) -> Writer | None:
    ends = list(accumulate(spec.shape[1] for spec in specs))

    def write(result: Array, *pieces: Array) -> None:
        for piece, end in zip(pieces, ends, strict=True):
            place = result[:, end - piece.shape[1] : end]
            if place.ctypes.data != piece.ctypes.data:
                copy_into(place, piece)

    batch, _, *size = specs[0].shape
    writer = Writer(empty_channels_last, (batch, ends[-1], *size), write)
    return writer if are_native(*specs) else None


@CHANNELS_LAST.kernel("cpu")
def _channels_last(x: Spec) -> Kernel | None:
    return (lambda x: images(x).reshape(x.shape)) if are_native(x) and x.ndim in (3, 4) else None


@RESIZE.kernel("cpu")
def _enlarge(x: Spec, *, size: Shape, sampling: Sampling) -> Writer | None:
    """Nearest-neighbour enlargement by whole factors, as in a feature pyramid, is a copy."""
    shape = (*x.shape[:2], *size)
    if not are_native(x, x.with_shape(shape)) or x.ndim != 4 or len(size) != 2 or x.shape[1] < 4:
        return None
    counts = repeats(x.shape, size, sampling)
    if counts is None or prod(counts) > 16:
        return None

    def write(result: Array, x: Array) -> None:
        x = images(x)
        for row, column in np.ndindex(counts):
            copy_into(result[..., row :: counts[0], column :: counts[1]], x)

    return Writer(empty_channels_last, shape, write)
