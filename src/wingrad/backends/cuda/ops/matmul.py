"""Matrix products."""

from __future__ import annotations

from functools import partial
from math import prod

import numpy as np

from wingrad.backends.cuda import blas, layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import Fold
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.epilogue import Epilogue, expression_for
from wingrad.core.op import Kernel
from wingrad.core.precision import allows_tf32
from wingrad.core.spec import Spec
from wingrad.ops.fused import FUSED_MATMUL, Formula
from wingrad.ops.linalg import MATMUL

_DOT = Fold("T", "0", "left * right")


def _product(a: GpuArray, b: GpuArray, *, tf32: bool) -> GpuArray:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (
        x.broadcast_to(batch + x.shape[-2:]).reshape((prod(batch), *x.shape[-2:])) for x in (a, b)
    )
    result = a.new(layouts.dense((*a.shape[:2], b.shape[2])))
    if a.dtype.kind == "f":
        blas.multiply(a, b, result, tf32=tf32)
    else:  # cuBLAS has no general product of integers
        _DOT((2,), right=b[:, None], left=a[:, :, :, None], y=Out(result[:, :, None]))
    return result.reshape(batch + result.shape[1:])


@MATMUL.kernel("cuda")
def _matmul(*_: Spec, is_plain: bool = False) -> Kernel:
    return partial(_product, tf32=allows_tf32())


@FUSED_MATMUL.kernel("cuda")
def _fused(
    *_: Spec, activation: Formula | None, packs_once: bool, is_plain: bool = False
) -> Kernel:
    tf32, expression = allows_tf32(), expression_for(activation)
    return lambda a, b, *addends: Epilogue(expression, *addends).apply(_product(a, b, tf32=tf32))
