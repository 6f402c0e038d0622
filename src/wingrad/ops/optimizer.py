"""The optimisers' updates, each one pass over a parameter and its state.

Hyper-parameters are an input, not attributes: a schedule changes them at every step, and neither
the kernel cache nor a trace should have to notice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from wingrad.core.dispatch import apply_multi
from wingrad.core.dtype import float64
from wingrad.core.mode import mode
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec, require_float
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import ShapeError

__all__: list[str] = []


def _update_specs(coefficients: Spec, parameter: Spec, *like: Spec, **_: bool) -> list[Spec]:
    """The parameter and each piece of state come out as they went in."""
    require_float(parameter, *like)
    if any(spec.shape != parameter.shape for spec in like):
        raise ShapeError("the gradient and the optimiser's state must have the parameter's shape")
    return [parameter] * len(like)


def _sgd(
    coefficients: Array, parameter: Array, grad: Array, *velocity: Array, nesterov: bool
) -> list[Array]:
    rate, momentum, undamped, decay = coefficients.tolist()
    if decay:
        grad = grad + decay * parameter
    if not velocity:
        return [parameter - rate * grad]
    moved = momentum * velocity[0] + undamped * grad
    return [parameter - rate * (grad + momentum * moved if nesterov else moved), moved]


def _adam(
    coefficients: Array, parameter: Array, grad: Array, mean: Array, square: Array
) -> list[Array]:
    rate, beta1, beta2, eps, correction, decay, shrink = coefficients.tolist()
    if decay:
        grad = grad + decay * parameter
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    return [shrink * parameter - rate * mean / (np.sqrt(square) / correction + eps), mean, square]


SGD_UPDATE = Op("sgd_update", _update_specs, _sgd)
ADAM_UPDATE = Op("adam_update", _update_specs, _adam)


def sgd_update(
    parameter: Tensor,
    gradient: Tensor,
    velocity: Tensor | None,
    coefficients: Tensor,
    nesterov: bool,
) -> tuple[Tensor, Tensor | None]:
    """`coefficients`: learning rate, momentum, 1 - dampening, weight decay."""
    state = [] if velocity is None else [velocity]
    updated = apply_multi(
        SGD_UPDATE, coefficients, parameter, gradient, *state, nesterov=bool(nesterov)
    )
    return updated[0], updated[1] if state else None


def adam_update(
    parameter: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, coefficients: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`coefficients`: learning rate over the first bias correction, beta1, beta2, eps, the root of
    the second bias correction, L2 weight decay, and 1 - learning rate * decoupled weight decay.
    """
    parameter, mean, square = apply_multi(
        ADAM_UPDATE, coefficients, parameter, gradient, mean, square
    )
    return parameter, mean, square


def live_numbers(read: Callable[[], Sequence[float]]) -> Tensor:
    """`read()` as a float64 tensor. A graph calls it again at every run."""
    numbers = np.array(read(), np.float64)
    tensor = wrap(numbers, Spec(numbers.shape, float64))
    return tensor if mode.recorder is None else mode.recorder.live_numbers(tensor, read)
