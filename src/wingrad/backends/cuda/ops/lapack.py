"""Linear systems and decompositions, which the host computes. They wait for the GPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from wingrad.backends.cuda.arrays import GpuArray, upload
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.op import Op
from wingrad.ops.decompositions import EIGENVALUES, EIGH, MATRIX_EXP, QR, SINGULAR_VALUES, SVD
from wingrad.ops.solving import CHOLESKY, COFACTORS, DET, SLOGDET, SOLVE, SOLVE_TRIANGULAR


def _on_host(op: Op, /, *arrays: GpuArray, **attrs: Any) -> GpuArray | list[GpuArray]:
    result, gpu = op.reference(*(array.to_host() for array in arrays), **attrs), arrays[0].gpu
    if isinstance(result, list | tuple):
        return [upload(np.asarray(each), gpu) for each in result]
    return upload(np.asarray(result), gpu)


for _op in (
    *(CHOLESKY, COFACTORS, DET, SLOGDET, SOLVE, SOLVE_TRIANGULAR),
    *(EIGENVALUES, EIGH, MATRIX_EXP, QR, SINGULAR_VALUES, SVD),
):
    implements(_op)(partial(_on_host, _op))
