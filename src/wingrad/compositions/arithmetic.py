"""Signs, angles, common divisors and other small functions of one or two elements."""

from __future__ import annotations

import math

import numpy as np

from wingrad.compositions.series import polynomial
from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, bool_
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.op import Kernel
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DTypeError
from wingrad.ops.elementwise import sub, where
from wingrad.ops.pointwise import as_float, pointwise
from wingrad.ops.promotion import Promotion, promote, require_tensor

__all__ = [
    "copysign",
    "deg2rad",
    "fmax",
    "fmin",
    "gcd",
    "heaviside",
    "isneginf",
    "isposinf",
    "lcm",
    "positive",
    "rad2deg",
    "rsub",
    "sgn",
    "signbit",
    "sinc",
]


@register_method("positive")
def positive(input: Tensor) -> Tensor:
    """`+input`, which is the tensor itself."""
    if require_tensor(input, "positive").dtype is bool_:
        raise DTypeError("positive takes numbers, not bools; cast with .to(dtype)")
    return input


def rsub(input: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@register_method("sgn")
def sgn(input: Tensor) -> Tensor:
    """`x / abs(x)`, and 0 at 0. For real numbers that is `sign`."""
    return input.clone() if require_tensor(input, "sgn").dtype is bool_ else input.sign()


@register_method("signbit")
def signbit(input: Tensor) -> Tensor:
    """True for negative numbers and for -0.0. Unlike PyTorch's, it is false for every NaN."""
    x = require_tensor(input, "signbit").detach()
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


@register_method("copysign")
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`, where -0.0 counts as negative."""
    x, y = promote(input, other, rule=Promotion.FLOAT)
    size = x.abs()
    return size * size.new_ones(()).masked_fill(signbit(y), -1)


@register_method("isposinf")
def isposinf(input: Tensor) -> Tensor:
    """Bools that mark each +inf."""
    return require_tensor(input, "isposinf") == math.inf


@register_method("isneginf")
def isneginf(input: Tensor) -> Tensor:
    """Bools that mark each -inf, such as the hidden places of an additive mask."""
    return require_tensor(input, "isneginf") == -math.inf


@register_method("heaviside")
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """The step function: 0 below zero, `values` at zero and 1 above. It has no gradient."""
    x, at_zero = (each.detach() for each in promote(input, values))
    return where(x == 0, at_zero, (x > 0).to(x.dtype))


@register_method("fmax")
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """Like `maximum`, but a number wins over NaN, and a tie's gradient goes to `input`."""
    a, b = promote(input, other)
    return where((a >= b) | b.isnan(), a, b)


@register_method("fmin")
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """Like `minimum`, but a number wins over NaN, and a tie's gradient goes to `input`."""
    a, b = promote(input, other)
    return where((a <= b) | b.isnan(), a, b)


@register_method("deg2rad")
def deg2rad(input: Tensor) -> Tensor:
    """Angles in degrees, as radians."""
    return require_tensor(input, "deg2rad") * (math.pi / 180)


@register_method("rad2deg")
def rad2deg(input: Tensor) -> Tensor:
    """Angles in radians, as degrees."""
    return require_tensor(input, "rad2deg") * (180 / math.pi)


@register_method("sinc")
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    angle = as_float(require_tensor(input, "sinc")) * math.pi
    # Near 0 the quotient's derivative cancels, and Taylor's series takes over.
    is_near = angle.abs() < 0.5
    near, far = where(is_near, angle, 0), angle.masked_fill(is_near, 1)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    return where(is_near, polynomial(near * near, series), far.sin() / far)


def _euclid(a: Tensor, b: Tensor) -> Tensor:
    # Neighbours in Fibonacci's sequence take the most steps: 1.44 for each bit.
    for _ in range(12 * a.dtype.itemsize + 1):
        is_done = b == 0
        a, b = where(is_done, a, b), a % b.masked_fill(is_done, 1)
    return a.abs()


# Not marked as elementwise, or the CPU's backend would replace the kernel below.
GCD = Composite("gcd", _euclid, infer=lambda a, b: pointwise((Kind.INTEGER,))(a, b))


@GCD.kernel("cpu")
def _gcd_on_cpu(a: Spec, b: Spec) -> Kernel:
    return np.gcd


@register_method("gcd")
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of integers. It is never negative, and that of 0 and 0 is 0."""
    return apply(GCD, *promote(input, other))


@register_method("lcm")
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of integers, which is 0 if either is."""
    a, b = promote(input, other)
    return (a // gcd(a, b).clamp(min=1) * b).abs()
