"""The optimisers' updates."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.arrays import Order, are_native, copy_into, empty, flat, order_of
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Spec
from wingrad.core.storage import LEAST_DONATED, exclusive, is_donated
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE


def donatable_copy(array: Array) -> Array:
    """From the pool, which can use it again if the first update wants another order."""
    if array.dtype != np.float32:  # which the kernels leave to NumPy
        return array
    return exclusive(copy_into(empty(array.shape, order_of(array)), array))


def _successor(array: Array, order: Order) -> Array:
    """Where the new values of `array` go. That is its own memory, if it is donated."""
    if is_donated(array) and array.transpose(order).flags.carray:
        return array
    result = empty(array.shape, order)
    return exclusive(result) if array.size >= LEAST_DONATED else result


def _update(
    function: Callable[..., None], _: Spec, parameter: Spec, *__: Spec, **attrs: bool
) -> Kernel | None:
    def kernel(coefficients: Array, parameter: Array, grad: Array, *state: Array) -> list[Array]:
        # The results follow the gradient's memory order, so from the second step on all agree.
        order = order_of(grad)
        updated = [_successor(array, order) for array in (parameter, *state)]
        given = [flat(array, order) for array in (parameter, grad, *state)]
        function(coefficients.copy(), given, [flat(array, order) for array in updated], **attrs)
        return updated

    return kernel if are_native(parameter) else None


SGD_UPDATE.kernel("cpu")(partial(_update, _native.sgd_update))
ADAM_UPDATE.kernel("cpu")(partial(_update, _native.adam_update))
