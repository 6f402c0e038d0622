"""The logarithm of the gamma function, and its derivatives of every order.

A negative argument is reflected, and a recurrence then moves it up to where Stirling's series
holds. The terms cancel, so they are float64 whatever the input is.
"""

from __future__ import annotations

import math

from wingrad.compositions.series import polynomial, special_op
from wingrad.core.dispatch import apply
from wingrad.core.dtype import float64
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError
from wingrad.ops.elementwise import where
from wingrad.ops.pointwise import as_float
from wingrad.ops.sizes import as_size

__all__ = ["digamma", "lgamma", "mvlgamma", "polygamma"]

_SHIFT = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _stirling_terms(z: Tensor, n: int) -> Tensor:
    """The sum of `B(k) (k + n - 1)! / k! / z ** (k + n)`. With n = -1, it is that of `lgamma`."""
    series = [b * (math.factorial(k + n - 1) / math.factorial(k)) for k, b in _BERNOULLI.items()]
    return polynomial((z * z).reciprocal(), series) / z ** (n + 2)


def _lgamma(x: Tensor) -> Tensor:
    size = x.abs()
    is_small = size < _SHIFT
    z, product = where(is_small, size + _SHIFT, size), size
    for k in range(1, _SHIFT):
        product = product * (size + k)
    stirling = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + _stirling_terms(z, -1)
    right = (stirling - where(is_small, product, 1).log()).masked_fill((x == 1) | (x == 2), 0)
    sine = ((x - x.round()).abs() * math.pi).sin()
    left = math.log(math.pi) - sine.log() - size.log() - right
    return where(x < 0, left, right).masked_fill(x.isinf(), math.inf)


def _polygamma_of_positive(x: Tensor, n: int) -> Tensor:
    shift = _SHIFT + 2 * n
    z = x + shift
    poles = 0.5 / z ** (n + 1)
    for k in reversed(range(shift)):
        poles = poles + ((x + k) ** (n + 1) if n else x + k).reciprocal()
    leading = float(math.factorial(n - 1)) / z**n if n else -z.log()
    total = leading + poles * float(math.factorial(n)) + _stirling_terms(z, n)
    return total if n % 2 else -total


def _derivative_of_cotangent(x: Tensor, n: int) -> Tensor:
    """That of order `n` of `pi * cot(pi * x)`. It is a polynomial in the cotangent."""
    from numpy.polynomial import Polynomial  # slow to import, and needed only here

    series = Polynomial([0, math.pi])
    for _ in range(n):
        series = series.deriv() * Polynomial([-math.pi, 0, -math.pi])
    near = x - x.round()
    cotangent = ((0.5 - near.abs()) * math.pi).sin() / (near * math.pi).sin()
    return polynomial(cotangent, series.coef.real.tolist())


def _polygamma(x: Tensor, *, n: int) -> Tensor:
    right = _polygamma_of_positive(where(x < 0, 1 - x, x), n)
    left = (-right if n % 2 else right) - _derivative_of_cotangent(x, n)
    if not n:  # its poles have no sign, but at 0, where that of the zero tells the side
        left = left.masked_fill(x == x.round(), math.nan)
        right = where(x == 0, -x.reciprocal(), right)
    return where(x < 0, left, right)


LGAMMA = special_op("lgamma", _lgamma, lambda x, y: polygamma(0, x), float64)
POLYGAMMA = special_op("polygamma", _polygamma, lambda x, y, n: polygamma(n + 1, x), float64)


@register_method("lgamma")
def lgamma(input: Tensor) -> Tensor:
    """`log(abs(gamma(x)))`, so that `lgamma(n + 1)` is the logarithm of `n!`."""
    return apply(LGAMMA, as_float(input))


@register_method("digamma")
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(0, input)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The derivative of order `n` of `digamma`."""
    if not 0 <= as_size(n) <= 100:
        raise ArgumentError(f"polygamma: the order must be from 0 to 100, not {n}")
    return apply(POLYGAMMA, as_float(input), n=as_size(n))


@register_method("polygamma")
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The derivative of order `n` of `digamma`, at this tensor's elements."""
    return polygamma(n, input)


@register_method("mvlgamma")
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of `p` dimensions, for `x > (p - 1) / 2`."""
    if as_size(p) < 1:
        raise ArgumentError(f"mvlgamma: p must be at least 1, not {p}")
    x = as_float(input)
    terms = lgamma(x.unsqueeze(-1) - x.new_tensor([k / 2 for k in range(p)]))
    return terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)
