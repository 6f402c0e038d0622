"""Modified Bessel functions of the first kind, of orders 0 and 1."""

from __future__ import annotations

import math

from wingrad.compositions.series import polynomial, special_op
from wingrad.core.dispatch import apply
from wingrad.core.dtype import float64
from wingrad.core.tensor import Tensor, register_method
from wingrad.ops.elementwise import where
from wingrad.ops.pointwise import as_float

__all__ = ["i0"]

_FAR = 20  # from here on, the asymptotic series reaches float64's precision


def _bessel(x: Tensor, *, order: int, scaled: bool) -> Tensor:
    size = x.abs()
    power_series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    near = polynomial(x * x / 4, power_series) * (size / 2) ** order
    asymptotic = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 24):
        asymptotic.append(asymptotic[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = polynomial(size.reciprocal(), asymptotic) * size.rsqrt()
    result = (
        where(size < _FAR, near * (-size).exp(), far)
        if scaled
        else where(size < _FAR, near, far * size.exp())
    )
    return result * x.sign() if order else result


def _slope(x: Tensor, y: Tensor, *, order: int, scaled: bool) -> Tensor:
    slope = apply(BESSEL, x, order=1 - order, scaled=scaled)
    if order:
        slope = slope - (y / x.masked_fill(x == 0, 1)).masked_fill(x == 0, 0.5)
    return slope - x.sign() * y if scaled else slope


BESSEL = special_op("modified_bessel", _bessel, _slope, float64)


@register_method("i0")
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of order 0, as in Kaiser's window."""
    return apply(BESSEL, as_float(input), order=0, scaled=False)


def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, which does not overflow."""
    return apply(BESSEL, as_float(input), order=0, scaled=True)


def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of order 1, which is the derivative of `i0`."""
    return apply(BESSEL, as_float(input), order=1, scaled=False)


def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, which does not overflow."""
    return apply(BESSEL, as_float(input), order=1, scaled=True)
