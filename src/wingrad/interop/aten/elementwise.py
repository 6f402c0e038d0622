"""Arithmetic, comparisons and casts. Wingrad promotes dtypes by PyTorch's rules."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any

from wingrad.core.dtype import DType, bool_, float32
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, decline, lowers, overloads, prims
from wingrad.ops import elementwise, logic, unary
from wingrad.ops.cast import reinterpret
from wingrad.ops.creation import fits
from wingrad.ops.elementwise import where
from wingrad.ops.pointwise import BinaryFunction, as_float
from wingrad.ops.promotion import promote

# Operators that are Wingrad's function of the same name, whichever operands are numbers.
_KINDS = ("default", "Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor", "Tensor_Tensor")
_SAME = {
    unary: """
        abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor frac log log10
        log1p log2 neg reciprocal round rsqrt sign sin sinh sqrt tan trunc
    """,
    elementwise: """
        atan2 clamp clamp_max clamp_min floor_divide fmod lerp masked_fill maximum minimum mul
        nan_to_num pow remainder
    """,
    logic: """
        isinf isnan logical_and logical_not logical_or logical_xor
        bitwise_and bitwise_not bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
    """,
}
for _module, _names in _SAME.items():
    for _name in _names.split():
        lowers(*overloads(_name, *_KINDS))(getattr(_module, _name))

lowers(aten.sgn.default)(unary.sign)
lowers(aten.round.decimals)(unary.round)
lowers(aten.where.self)(where)
lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)(
    elementwise.div
)
lowers(aten.__lshift__.Tensor, aten.__lshift__.Scalar)(logic.bitwise_left_shift)
lowers(aten.__rshift__.Tensor, aten.__rshift__.Scalar)(logic.bitwise_right_shift)
lowers(aten.view.dtype)(reinterpret)


def _compare(comparison: BinaryFunction, x: Tensor, other: Operand) -> Tensor:
    if isinstance(other, int) and not fits(other, x.dtype):
        decline("a number that PyTorch would wrap around")
    return comparison(x, other)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(*overloads(_name, *_KINDS))(partial(_compare, getattr(logic, _name)))


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(x: Operand, other: Operand, alpha: Any = 1) -> Tensor:
    return elementwise.add(x, other, alpha=alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Operand, other: Operand, alpha: Any = 1) -> Tensor:
    return elementwise.sub(x, other, alpha=alpha)


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(x: Operand, other: Operand, alpha: Any = 1) -> Tensor:
    return elementwise.sub(other, x, alpha=alpha)


@lowers(aten.exp2.default)
def exp2(x: Tensor) -> Tensor:
    return elementwise.pow(2.0, x)


@lowers(aten.hypot.default)
def hypot(a: Tensor, b: Tensor) -> Tensor:
    """In float64, the squares of float32 neither overflow nor vanish."""
    a, b = promote(a, b)
    if a.dtype is not float32:
        decline(f"hypot in {a.dtype.name}")
    length = (a.double().square() + b.double().square()).sqrt().float()
    return length.masked_fill(a.isinf() | b.isinf(), inf)


@lowers(aten.fmax.default)
def fmax(a: Tensor, b: Tensor) -> Tensor:
    a, b = promote(a, b)
    return where((a >= b) | b.isnan(), a, b)


@lowers(aten.fmin.default)
def fmin(a: Tensor, b: Tensor) -> Tensor:
    a, b = promote(a, b)
    return where((a <= b) | b.isnan(), a, b)


@lowers(aten.signbit.default)
def signbit(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return x.new_zeros(x.shape, dtype=bool_) if x.dtype is bool_ else x < 0
    return (x < 0) | (x.reciprocal() < 0)  # also for -0.0


@lowers(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(x: Tensor, other: Operand) -> Tensor:
    x, sign = map(as_float, promote(x, other))
    return where(signbit(sign), -x.abs(), x.abs())


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def to_copy(x: Tensor, dtype: DType) -> Tensor:
    return x.to(dtype)
