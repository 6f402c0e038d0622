"""Comparisons, and logical and bitwise operations. None of them has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wingrad.core.dim import Dim
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, bool_
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.op import Kernel, Op
from wingrad.core.spec import require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.ops.pointwise import (
    ANY_KIND,
    INTEGRAL,
    BinaryFunction,
    binary_function,
    named,
    pointwise,
    register_operator,
    unary_function,
)
from wingrad.ops.promotion import Promotion, require_tensor

_predicate = pointwise(ANY_KIND, result=bool_)

EQ = Op("eq", _predicate, np.equal, outdated="read")
NE = Op("ne", _predicate, np.not_equal, outdated="read")
LT = Op("lt", _predicate, np.less, outdated="read")
LE = Op("le", _predicate, np.less_equal, outdated="read")
GT = Op("gt", _predicate, np.greater, outdated="read")
GE = Op("ge", _predicate, np.greater_equal, outdated="read")


def _comparison(op: Op, symbol: str) -> BinaryFunction:
    doc = f"Bools that say where `input {symbol} other`. With a NaN, that is {op is NE}."
    return register_method(op.name, f"__{op.name}__")(binary_function(op, Promotion.WIDEN, doc=doc))


eq, ne = _comparison(EQ, "=="), _comparison(NE, "!=")
lt, le = _comparison(LT, "<"), _comparison(LE, "<=")
gt, ge = _comparison(GT, ">"), _comparison(GE, ">=")


def _equality_operator(compare: BinaryFunction) -> Callable[[Tensor, Any], Any]:
    """`==` or `!=`, which Python also asks of unrelated objects, as in `tensor in [None]`."""
    operands: Any = Tensor | int | float | np.ndarray | np.number | np.bool_ | Dim
    return lambda self, other: (
        compare(self, other) if isinstance(other, operands) else NotImplemented
    )


register_method("__eq__")(_equality_operator(eq))
register_method("__ne__")(_equality_operator(ne))

ISNAN = Op("isnan", _predicate, np.isnan)
ISINF = Op("isinf", _predicate, np.isinf)
ISFINITE = Op("isfinite", _predicate, np.isfinite)

isnan = unary_function(ISNAN, to_float=False, doc="Bools that mark each NaN.")
isinf = unary_function(ISINF, to_float=False, doc="Bools that mark the infinities of both signs.")
isfinite = unary_function(ISFINITE, to_float=False, doc="False at NaN and at the infinities.")


def _shift(name: str, kernel: Kernel) -> Op:
    return Op(name, pointwise((Kind.INTEGER,)), kernel)


BITWISE_NOT = Op("bitwise_not", pointwise(INTEGRAL), np.invert)
BITWISE_AND = Op("bitwise_and", pointwise(INTEGRAL), np.bitwise_and)
BITWISE_OR = Op("bitwise_or", pointwise(INTEGRAL), np.bitwise_or)
BITWISE_XOR = Op("bitwise_xor", pointwise(INTEGRAL), np.bitwise_xor)
BITWISE_LEFT_SHIFT = _shift("bitwise_left_shift", np.left_shift)
BITWISE_RIGHT_SHIFT = _shift("bitwise_right_shift", np.right_shift)


def _bitwise(symbol: str, op: Op, doc: str, rule: Promotion = Promotion.WRAP) -> BinaryFunction:
    return register_operator(symbol, binary_function(op, rule, doc=doc), op.name)


bitwise_not = unary_function(
    BITWISE_NOT, "__invert__", to_float=False, doc="`~input`, which flips each bit or bool."
)
bitwise_and = _bitwise("and", BITWISE_AND, "`input & other`, for integers and bools.")
bitwise_or = _bitwise("or", BITWISE_OR, "`input | other`, for integers and bools.")
bitwise_xor = _bitwise("xor", BITWISE_XOR, "`input ^ other`, for integers and bools.")
bitwise_left_shift = _bitwise(
    "lshift", BITWISE_LEFT_SHIFT, "`input << other`, for integers.", Promotion.EXACT
)
bitwise_right_shift = _bitwise(
    "rshift", BITWISE_RIGHT_SHIFT, "`input >> other`, which keeps the sign.", Promotion.EXACT
)


def _truth(input: Operand) -> Tensor:
    return input if isinstance(input, Tensor) and input.dtype is bool_ else ne(input, 0)


def _logical(name: str, op: Op, which: str) -> BinaryFunction:
    def function(input: Operand, other: Operand) -> Tensor:
        return apply(op, _truth(input), _truth(other))

    doc = f"True where {which} nonzero, in any dtype."
    return register_method(name)(named(function, name, doc))


logical_and = _logical("logical_and", BITWISE_AND, "both are")
logical_or = _logical("logical_or", BITWISE_OR, "at least one is")
logical_xor = _logical("logical_xor", BITWISE_XOR, "exactly one is")


@register_method("logical_not")
def logical_not(input: Tensor) -> Tensor:
    """True where `input` is zero, in any dtype."""
    return ~_truth(input)


@register_method("isclose")
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`."""
    require_tensor(input, "isclose")
    require_tensor(other, "isclose")
    require_same_dtype(input._spec, other._spec)
    a, b = (side._snapshot().double() for side in (input, other))
    error = (a - b).abs()
    close = (input == other) | (error.isfinite() & (error <= atol + rtol * b.abs()))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


@register_method("allclose")
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@register_method("equal")
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape and the same values."""
    require_tensor(input, "equal")
    require_tensor(other, "equal")
    return input.shape == other.shape and bool((input == other).all())
