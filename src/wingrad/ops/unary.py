"""Mathematical functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, bool_
from wingrad.core.op import Array, Kernel, Op
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DTypeError
from wingrad.ops.pointwise import (
    FLOATING,
    NUMERIC,
    pointwise,
    unary_function,
    zero_gradient,
)
from wingrad.ops.promotion import require_tensor

Chain = Callable[[Tensor, Tensor], Tensor]


def _from_input(name: str, kernel: Kernel, chain: Chain, kinds: tuple[Kind, ...] = FLOATING) -> Op:
    """An op whose gradient is `chain(grad, input)`."""
    return Op(
        name, pointwise(kinds), kernel, lambda call, grad: [chain(grad, call.inputs[0])], keeps=True
    )


def _from_output(name: str, kernel: Kernel, chain: Chain) -> Op:
    """An op whose gradient is `chain(grad, output)`."""
    return Op(
        name,
        pointwise(FLOATING),
        kernel,
        lambda call, grad: [chain(grad, call.output)],
        keeps_outputs=True,
    )


def map_values(function: Callable[[float], float], array: Array) -> Array:
    """The kernel for a function that Python's `math` has and NumPy lacks."""
    values = np.fromiter(map(function, array.ravel().tolist()), array.dtype, array.size)
    return values.reshape(array.shape)


EXP = _from_output("exp", np.exp, lambda grad, y: grad * y)
EXPM1 = _from_output("expm1", np.expm1, lambda grad, y: grad * (y + 1))
SQRT = _from_output("sqrt", np.sqrt, lambda grad, y: grad / (y * 2))
RSQRT = _from_output("rsqrt", lambda x: 1 / np.sqrt(x), lambda grad, y: grad * (y * y * y * -0.5))
RECIPROCAL = _from_output("reciprocal", np.reciprocal, lambda grad, y: -grad * (y * y))
TAN = _from_output("tan", np.tan, lambda grad, y: grad * (y * y + 1))
LOG = _from_input("log", np.log, lambda grad, x: grad / x)
LOG2 = _from_input("log2", np.log2, lambda grad, x: grad / (x * math.log(2)))
LOG10 = _from_input("log10", np.log10, lambda grad, x: grad / (x * math.log(10)))
LOG1P = _from_input("log1p", np.log1p, lambda grad, x: grad / (x + 1))
SIN = _from_input("sin", np.sin, lambda grad, x: grad * x.cos())
COS = _from_input("cos", np.cos, lambda grad, x: -grad * x.sin())
ASIN = _from_input("asin", np.arcsin, lambda grad, x: grad * (1 - x * x).rsqrt())
ACOS = _from_input("acos", np.arccos, lambda grad, x: -grad * (1 - x * x).rsqrt())
ATAN = _from_input("atan", np.arctan, lambda grad, x: grad / (x * x + 1))
SINH = _from_input("sinh", np.sinh, lambda grad, x: grad * x.cosh())
COSH = _from_input("cosh", np.cosh, lambda grad, x: grad * x.sinh())
ASINH = _from_input("asinh", np.arcsinh, lambda grad, x: grad * (x * x + 1).rsqrt())
ACOSH = _from_input("acosh", np.arccosh, lambda grad, x: grad * (x * x - 1).rsqrt())
ATANH = _from_input("atanh", np.arctanh, lambda grad, x: grad / (1 - x * x))
ERF = _from_input(
    "erf",
    lambda x: map_values(math.erf, x),
    lambda grad, x: grad * (-x * x).exp() * (2 / math.sqrt(math.pi)),
)

exp = unary_function(EXP, doc="e to the power of each element.")
expm1 = unary_function(EXPM1, doc="`exp(x) - 1`, which keeps its precision near 0.")
log = unary_function(LOG, doc="The natural logarithm: -inf at 0, and NaN below.")
log2 = unary_function(LOG2, doc="The logarithm to base 2.")
log10 = unary_function(LOG10, doc="The logarithm to base 10.")
log1p = unary_function(LOG1P, doc="`log(1 + x)`, which keeps its precision near 0.")
sqrt = unary_function(SQRT, doc="The square root, which is NaN for a negative number.")
rsqrt = unary_function(RSQRT, doc="`1 / sqrt(x)`, as one op.")
reciprocal = unary_function(RECIPROCAL, doc="`1 / x`, in floating point for integers too.")
erf = unary_function(ERF, doc="The error function, which rises from -1 to 1.")
sin = unary_function(SIN, doc="The sine of angles in radians.")
cos = unary_function(COS, doc="The cosine of angles in radians.")
tan = unary_function(TAN, doc="The tangent of angles in radians.")
asin = unary_function(ASIN, doc="The inverse sine, from -pi/2 to pi/2.")
acos = unary_function(ACOS, doc="The inverse cosine, from 0 to pi.")
atan = unary_function(ATAN, doc="The inverse tangent, from -pi/2 to pi/2.")
sinh = unary_function(SINH, doc="The hyperbolic sine, `(exp(x) - exp(-x)) / 2`.")
cosh = unary_function(COSH, doc="The hyperbolic cosine, `(exp(x) + exp(-x)) / 2`.")
asinh = unary_function(ASINH, doc="The inverse hyperbolic sine.")
acosh = unary_function(ACOSH, doc="The inverse hyperbolic cosine, which is NaN below 1.")
atanh = unary_function(ATANH, doc="The inverse hyperbolic tangent, which is infinite at -1 and 1.")


def _sign(x: Array) -> Array:
    return np.where(np.isnan(x), 0, np.sign(x))


def _round(x: Array) -> Array:
    return np.rint(x) if x.dtype.kind == "f" else x.copy(order="K")


NEG = Op("neg", pointwise(NUMERIC), np.negative, lambda call, grad: [-grad])
ABS = _from_input("abs", np.absolute, lambda grad, x: grad * x.sign(), NUMERIC)
SIGN = Op("sign", pointwise(NUMERIC), _sign, zero_gradient)
FLOOR = Op("floor", pointwise(NUMERIC), np.floor, zero_gradient)
CEIL = Op("ceil", pointwise(NUMERIC), np.ceil, zero_gradient)
TRUNC = Op("trunc", pointwise(NUMERIC), np.trunc, zero_gradient)
ROUND = Op("round", pointwise(NUMERIC), _round, zero_gradient)

_keeping_dtype = partial(unary_function, to_float=False)
neg = _keeping_dtype(NEG, "__neg__", doc="`-x`. To negate bools, use `~x`.")
abs = _keeping_dtype(ABS, "__abs__", doc="The absolute value, whose gradient at 0 is 0.")
sign = _keeping_dtype(SIGN, doc="-1, 0 or 1 in the dtype of `input`. NaN gives 0.")
floor = _keeping_dtype(FLOOR, doc="Rounds down to a whole number, in the same dtype.")
ceil = _keeping_dtype(CEIL, doc="Rounds up to a whole number, in the same dtype.")
trunc = _keeping_dtype(TRUNC, doc="Rounds towards zero, in the same dtype.")


@register_method("round")
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places, which may be negative. Halves go to the even neighbour."""
    if decimals == 0:
        return apply(ROUND, input)
    if not require_tensor(input, "round").is_floating_point():
        raise DTypeError(f"round of {input._spec}: decimals need a float; use .double()")
    wide = input.float() if input.dtype.itemsize < 4 else input
    if decimals > 0:
        return (round(wide * 10.0**decimals) / 10.0**decimals).to(input.dtype)
    return (round(wide / 10.0**-decimals) * 10.0**-decimals).to(input.dtype)


@register_method("frac")
def frac(input: Tensor) -> Tensor:
    """The part after the point, with the sign of `input`."""
    return input - trunc(input)


@register_method("square")
def square(input: Tensor) -> Tensor:
    """`x * x`. Integers stay integers."""
    base = input.long() if require_tensor(input, "square").dtype is bool_ else input
    return base * base


@register_method("__pos__")
def _positive(input: Tensor) -> Tensor:
    return input
