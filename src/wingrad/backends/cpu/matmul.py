"""Matrix products. They stay off NumPy's BLAS, whose threads would spin beside Wingrad's."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.arrays import are_native, empty, flat
from wingrad.backends.cpu.correlation import Epilogue
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Shape, Spec, broadcast_shapes
from wingrad.ops.linalg import MATMUL

# BLAS runs a product of this many multiplications on one thread, and is called more quickly.
_SMALL = 16384


def _operand(array: Array, batch: Shape) -> Array:
    """With exactly two batch dimensions, and contiguous along its rows or its columns."""
    if 4 not in array.strides[-2:] or not array.flags.aligned:
        array = flat(array).reshape(array.shape)
    if array.shape[:-2] != batch:
        array = np.broadcast_to(array, batch + array.shape[-2:])
    return array.reshape(-1, batch[-1] if batch else 1, *array.shape[-2:])


def gemm(a: Array, b: Array, c: Array, epilogue: Epilogue) -> None:
    """Write `a @ b`, through `epilogue`, into `c`, whose rows are contiguous."""
    batch = c.shape[:-2]
    _native.gemm(_operand(a, batch), _operand(b, batch), _operand(c, batch), *epilogue)


@MATMUL.kernel("cpu")
def _matmul(a: Spec, b: Spec) -> Kernel | None:
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if not are_native(a, b) or prod(shape) * a.shape[-1] < _SMALL:
        return None

    def kernel(a: Array, b: Array) -> Array:
        c = empty(shape)
        gemm(a, b, c, Epilogue())
        return c

    return kernel
