"""The optimisers' updates."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.arrays import Order, are_native, empty, flat, order_of
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Spec
from wingrad.core.storage import LEAST_DONATED, exclusive, is_donated
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE


def _successor(array: Array, order: Order) -> Array:
    """Where the new values of `array` go. From its second update on, that can be its own memory."""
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
