"""Adding to whole rows of a table: `index_add`, and the gradient of an embedding."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.arrays import are_native, copy_into, empty, flat
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Spec
from wingrad.ops.taking import PUT, Lookup, checked_indices


@PUT.kernel("cpu")
def _add_rows(
    x: Spec, values: Spec, *indices: Spec, lookup: Lookup, reduce: str | None
) -> Kernel | None:
    names_rows = lookup.axes == (0,) and lookup.position == 0 and 0 not in indices[0].shape
    if reduce != "sum" or not names_rows or not are_native(x, values):
        return None
    height, width = x.shape[0], prod(x.shape[1:])

    def kernel(x: Array, values: Array, index: Array) -> Array:
        checked_indices([index], x.shape, lookup)
        rows = index.astype(np.int64).ravel() % height
        values = flat(np.broadcast_to(values, index.shape + x.shape[1:]))
        result = copy_into(empty(x.shape), x)
        _native.add_rows(values.reshape(-1, width), rows, result.reshape(height, width))
        return result

    return kernel
