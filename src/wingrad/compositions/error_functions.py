"""The error function's kin, and the normal distribution, accurate far into the tails."""

from __future__ import annotations

import math

import numpy as np

from wingrad.compositions.series import interpolated, special_op
from wingrad.core.dispatch import apply
from wingrad.core.tensor import Tensor, register_method
from wingrad.ops.elementwise import where
from wingrad.ops.pointwise import as_float

__all__ = ["erfc", "erfinv"]

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
_BEND = 4.0  # t = _BEND / (_BEND + x) takes [0, inf] to [1, 0], on which erfcx / t is smooth


def _erfcx_over_t(t: float) -> float:
    x = _BEND / t - _BEND
    if x < 2:
        return math.exp(x * x) * math.erfc(x) / t
    denominator = x
    for k in range(200, 0, -1):  # Laplace's continued fraction
        denominator = x + k / 2 / denominator
    return 1 / (_ROOT_PI * denominator * t)


def _erfcx_of_size(x: Tensor) -> Tensor:
    t = _BEND / (x.abs() + _BEND)
    return interpolated(_erfcx_over_t, t, 0, 1) * t


def _exp_of_square(x: Tensor, sign: int) -> Tensor:
    """`exp(sign * x * x)`. The head of `x` has an exact square, so no rounding is magnified."""
    x = x.clamp(-30, 30)
    head = (x * 64).round() / 64
    return (head * head * sign).exp() * ((x - head) * (x + head) * sign).exp()


def _erfc(x: Tensor) -> Tensor:
    tail = _erfcx_of_size(x) * _exp_of_square(x, -1)
    return where(x < 0, 2 - tail, tail).masked_fill(x == 0, 1)


def _erfcx(x: Tensor) -> Tensor:
    right = _erfcx_of_size(x)
    return where(x < 0, 2 * _exp_of_square(x, 1) - right, right).masked_fill(x == 0, 1)


def _log_ndtr(x: Tensor) -> Tensor:
    z = x / _ROOT_2
    half = _erfcx_of_size(z) / 2
    return where(x < 0, half.log() - z * z, (-half * _exp_of_square(z, -1)).log1p())


def _erfinv_ratio(u: float) -> float:
    """`erfinv(x) / x * u`, where `u = 1 / sqrt(8 + w)` and `w = -log(1 - x * x)`."""
    from statistics import NormalDist  # slow to import, and needed only here

    w = 1 / (u * u) - 8
    x = math.sqrt(-math.expm1(-w))
    y = -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / _ROOT_2
    if x < 0.5:  # the probability was near a half, and lost the last digits of x
        y -= (math.erf(y) - x) * _ROOT_PI / 2 * math.exp(y * y)
    return y / x * u


def _inverse(x: Tensor, rest: Tensor, least: float) -> Tensor:
    """`erfinv(x)`, given `rest = 1 - x * x`, which is either 0 or at least `least`."""
    root = (8 - rest.log()).sqrt()
    low = (8 - math.log(least)) ** -0.5
    ratio = interpolated(_erfinv_ratio, root.reciprocal(), low, 8**-0.5)
    return ratio.masked_fill(rest == 0, 1) * root * x


def _erfinv(x: Tensor) -> Tensor:
    return _inverse(x, (1 - x) * (1 + x), float(np.finfo(x.dtype.numpy).epsneg))


def _ndtri(p: Tensor) -> Tensor:
    least = float(np.finfo(p.dtype.numpy).tiny)
    return _inverse(2 * p - 1, 4 * p * (1 - p), least) * _ROOT_2


ERFC = special_op("erfc", _erfc, lambda x, y: (-x * x).exp() * (-2 / _ROOT_PI))
ERFCX = special_op("erfcx", _erfcx, lambda x, y: 2 * x * y - 2 / _ROOT_PI)
ERFINV = special_op("erfinv", _erfinv, lambda x, y: (y * y).exp() * (_ROOT_PI / 2))
NDTRI = special_op("ndtri", _ndtri, lambda p, y: (y * y / 2).exp() * (_ROOT_2 * _ROOT_PI))
LOG_NDTR = special_op("log_ndtr", _log_ndtr, lambda x, y: _ROOT_2 / _ROOT_PI / erfcx(x / -_ROOT_2))


@register_method("erfc")
def erfc(input: Tensor) -> Tensor:
    """`1 - erf(x)`, which keeps its precision where `erf` has reached 1."""
    return apply(ERFC, as_float(input))


@register_method("erfinv")
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond."""
    return apply(ERFINV, as_float(input))


def erfcx(input: Tensor) -> Tensor:
    """`exp(x * x) * erfc(x)`, which neither overflows nor underflows for a large `x`."""
    return apply(ERFCX, as_float(input))


def ndtr(input: Tensor) -> Tensor:
    """The probability that a standard normal number is below `x`."""
    return erfc(as_float(input) / -_ROOT_2) / 2


def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(x))`, which stays finite where `ndtr` underflows."""
    return apply(LOG_NDTR, as_float(input))


def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`: the standard normal distribution's quantiles."""
    return apply(NDTRI, as_float(input))
