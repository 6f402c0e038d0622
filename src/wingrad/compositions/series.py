"""What special functions are made of: polynomials, Chebyshev series, and an op for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.dtype import DType, float32, promote_types
from wingrad.core.op import Call, Gradients
from wingrad.core.tensor import Tensor
from wingrad.ops.pointwise import FLOATING, pointwise

_NODES = 64


def special_op(
    name: str, formula: Callable[..., Tensor], slope: Callable[..., Tensor], least: DType = float32
) -> Composite:
    """The op `y = formula(x)`, worked out in the dtype `least` or a wider one.

    Its derivative is `slope(x, y)`, so the tape holds none of the formula's many steps.
    """

    def expand(x: Tensor, **attrs: Any) -> Tensor:
        return formula(x.to(promote_types(x.dtype, least)), **attrs).to(x.dtype)

    def gradient(call: Call, grad: Tensor, **attrs: Any) -> Gradients:
        return [grad * slope(call.inputs[0], call.output, **attrs)]

    infer = pointwise(FLOATING)
    return Composite(name, expand, infer=infer, gradient=gradient, keeps=True, keeps_outputs=True)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Horner's rule, for two or more coefficients from the constant term up."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def interpolated(function: Callable[[float], float], x: Tensor, low: float, high: float) -> Tensor:
    """A smooth function of numbers near 1 in size, for a tensor between `low` and `high`."""
    first, *middle, last = _chebyshev_series(function, low, high, x.dtype)
    twice = (x - (low + high) / 2) * (4 / (high - low))
    # Clenshaw's recurrence
    current, later = twice * last + middle.pop(), x.new_full((), last)
    for coefficient in reversed(middle):
        current, later = twice * current - later + coefficient, current
    return twice * 0.5 * current - later + first


@cache
def _chebyshev_series(
    function: Callable[[float], float], low: float, high: float, dtype: DType
) -> list[float]:
    """As many coefficients as `dtype` can tell from zero."""
    odd = 2 * np.arange(_NODES) + 1
    # Angles are reduced as integers, or their rounding would hide the last coefficients.
    cosines = np.cos(np.outer(np.arange(_NODES), odd) % (4 * _NODES) * (np.pi / 2 / _NODES))
    values = [function(low + (high - low) * (node + 1) / 2) for node in cosines[1].tolist()]
    series = (cosines * values).sum(1) * (2 / _NODES)
    series[0] /= 2
    matters = np.abs(series) > max(np.finfo(dtype.numpy).eps / 4, 5e-16)
    return [float(coefficient) for coefficient in series[: np.flatnonzero(matters)[-1] + 1]]
