"""The optimisers' updates, which write over the old values where they may."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from wingrad.backends.cpu.kernels import NEVER, EagerKernel, are_floats, copied, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of, order_of_strides
from wingrad.core.dtype import float32
from wingrad.core.op import Array, Kernel, Op
from wingrad.core.spec import Spec
from wingrad.core.storage import LEAST_DONATED, exclusive, is_donated
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE


def donatable_copy(array: Array) -> Array:
    """From the pool, which can use it again if the first update wants another order."""
    if array.dtype != np.float32:  # which the kernels leave to NumPy
        return array
    return exclusive(copied(array, order_of_strides(array.shape, array.strides)))


def _accepts(coefficients: Spec, *specs: Spec, **_: bool) -> bool:
    return are_floats(*specs)


def _record(
    op: Op,
    launches: Launches,
    coefficients: View,
    parameter: View,
    grad: View,
    *state: View,
    **attrs: bool,
) -> Sequence[View]:
    # The results follow the gradient's memory order, so from the second step on all agree.
    order, old = order_of(grad), (parameter, *state)
    new = [launches.result(order, index=index, over=each) for index, each in enumerate(old)]
    flat = [
        launches.dense(each, order).permuted(*order) for each in (parameter, grad, *state, *new)
    ]
    launches.add(op.name, len(state), launches.dense(coefficients), flat, *attrs.values())
    return new


def _eager_kernel(op: Op, *specs: Spec, **attrs: Any) -> Kernel | None:
    kernel = EagerKernel(op, specs, attrs)

    def update_large(*arrays: Array) -> list[Array]:
        donated = tuple(
            at for at, each in enumerate(arrays) if is_donated(each) and each.flags.writeable
        )
        results = kernel(*arrays, donated=donated)
        return [each if is_donated(each) else exclusive(each) for each in results]

    if not _accepts(*specs) or not specs[1].nbytes:
        return None
    return update_large if specs[1].nbytes >= LEAST_DONATED * float32.itemsize else kernel


for _op in (SGD_UPDATE, ADAM_UPDATE):
    native(_op, accepts=_accepts, eager_from=NEVER)(partial(_record, _op))
    _op.kernel("cpu")(partial(_eager_kernel, _op))
