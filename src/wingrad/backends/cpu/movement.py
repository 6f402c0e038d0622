"""The ops that only copy, where the copy is large enough to share among threads."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.backends.cpu.arrays import are_native, copy_into, empty, order_of
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Spec
from wingrad.ops.joining import CAT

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
