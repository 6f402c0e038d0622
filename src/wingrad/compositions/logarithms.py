"""Powers and logarithms, in forms that neither overflow nor give `0 * inf`."""

from __future__ import annotations

import math

import numpy as np

from wingrad.core.dtype import float32, float64, int32, promote_types
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.methods.values import Frexp
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DTypeError
from wingrad.ops.elementwise import maximum, where
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import Promotion, as_operand, promote, require_tensor

__all__ = [
    "exp2",
    "float_power",
    "frexp",
    "hypot",
    "ldexp",
    "logaddexp",
    "logaddexp2",
    "logit",
    "xlogy",
]


def _floats(*operands: Operand) -> list[Tensor]:
    return promote(*operands, rule=Promotion.FLOAT)


def _widened(x: Tensor) -> Tensor:
    return x.to(promote_types(x.dtype, float32))


@register_method("exp2")
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element, which is exact for whole numbers."""
    return 2.0 ** as_float(require_tensor(input, "exp2"))


@register_method("float_power")
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent` in float64, so that integers can have negative powers."""
    beside = promote(input, exponent, rule=Promotion.FLOAT)[0]
    return as_operand(input, float64, beside) ** as_operand(exponent, float64, beside)


@register_method("ldexp")
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`, even where that power alone would be out of range."""
    x, exponent = _floats(input, other)
    wide, exponent = _widened(x), _widened(exponent)
    limit = 3 * (np.finfo(wide.dtype.numpy).maxexp - 4)
    exponent = exponent.clamp(-limit, limit)
    third = (exponent.detach() / 3).trunc()
    factor = exp2(third)
    return (wide * factor * factor * exp2(exponent - 2 * third)).to(x.dtype)


@register_method("frexp")
def frexp(input: Tensor) -> Frexp:
    """Splits each element into a `mantissa` of a size in [0.5, 1) and an int32 `exponent` of 2."""
    if not require_tensor(input, "frexp").is_floating_point():
        raise DTypeError(f"frexp of {input._spec}: the input must be floating-point; use .float()")
    size = input.detach().abs()
    size = size.masked_fill((size == 0) | ~size.isfinite(), 0.5)
    # The logarithm is rounded, so it only says which power of 2 is nearest.
    nearest = size.log2().round()
    exponent = (nearest + (ldexp(size, -nearest) >= 1)).to(int32)
    return Frexp(ldexp(input, -exponent.to(input.dtype)), exponent)


@register_method("hypot")
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, even where the squares would be out of range."""
    first, second = _floats(input, other)
    a, b = _widened(first), _widened(second)
    size, top = maximum(a.abs(), b.abs()).detach(), np.finfo(a.dtype.numpy).maxexp
    # Scaling by a power of 2 is exact.
    large, factor = 2.0 ** (top * 4 // 10), 2.0 ** (top * 7 // 10)
    scale = size.new_ones(()).masked_fill(size > large, 1 / factor)
    scale = scale.masked_fill(size < 1 / large, factor)
    square = (a * scale).square() + (b * scale).square()
    length = square.masked_fill(size == 0, 1).sqrt().masked_fill(size == 0, 0) / scale
    return length.masked_fill(a.isinf() | b.isinf(), math.inf).to(first.dtype)


def _larger_and_gap(input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    a, b = _floats(input, other)
    # Unlike `maximum` and `abs`, this has the right second derivative at a tie.
    larger, smaller = where(a > b, a, b), where(a > b, b, a)
    return larger, (smaller - larger).masked_fill((a == b) & a.isinf(), 0)


@register_method("logaddexp")
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, which adds probabilities that are held as logarithms."""
    larger, gap = _larger_and_gap(input, other)
    return larger + gap.exp().log1p()


@register_method("logaddexp2")
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`logaddexp` for logarithms to base 2."""
    larger, gap = _larger_and_gap(input, other)
    return larger + exp2(gap).log1p() / math.log(2)


@register_method("logit")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """`log(p / (1 - p))`, the inverse of `sigmoid`. With `eps`, `p` stays that far from 0 and 1."""
    input = as_float(require_tensor(input, "logit"))
    p = _widened(input)
    if eps is not None and eps >= 0:
        p = p.clamp(max=1 - eps).masked_fill(p < eps, eps)
    return (p / (1 - p)).log().to(input.dtype)


@register_method("xlogy")
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, which is 0 where `input` is, unless `other` is NaN."""
    x, y = _floats(input, other)
    return x * y.masked_fill((x == 0) & ((y <= 0) | y.isinf()), 1).log()


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, which is 0 where `input` is, unless `other` is NaN."""
    x, y = _floats(input, other)
    return x * y.masked_fill((x == 0) & ((y <= -1) | y.isinf()), 0).log1p()


def entr(input: Tensor) -> Tensor:
    """`-x * log(x)`, a term of an entropy. It is 0 at 0, and -inf below."""
    x = as_float(require_tensor(input, "entr"))
    return xlogy(-x, x.masked_fill(x < 0, 1)).masked_fill(x < 0, -math.inf)
