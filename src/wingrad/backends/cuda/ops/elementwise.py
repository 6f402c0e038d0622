"""Arithmetic, comparisons and casts, each an expression in C++."""

from __future__ import annotations

from functools import partial

import numpy as np

from wingrad.backends.cuda import layouts, maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.faults import Fault
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.dtype import DType, bool_
from wingrad.core.op import Op
from wingrad.ops import elementwise, logic, unary
from wingrad.ops.cast import CAST, REINTERPRET
from wingrad.ops.losses import BINARY_CROSS_ENTROPY


def evaluate(expression: str, *arrays: GpuArray, dtype: object = None, **faults: Fault) -> GpuArray:
    """The arrays are `x` or else `a`, `b` and `c`. The result has the dtype of the last."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    result = arrays[-1].new(layouts.like(shape, *(array.layout for array in arrays)), dtype)
    named = dict(zip("abc" if len(arrays) > 1 else "x", arrays, strict=False))
    maps.run(f"y = {expression};", y=Out(result), **named, **faults)
    return result


def _register(expressions: dict[Op, str], **options: object) -> None:
    for op, expression in expressions.items():
        implements(op)(partial(evaluate, expression, **options))  # type: ignore[arg-type]


_AS_NAMED_IN_C = (
    *(unary.EXP, unary.EXPM1, unary.LOG, unary.LOG2, unary.LOG10, unary.LOG1P, unary.SQRT),
    *(unary.SIN, unary.COS, unary.TAN, unary.ASIN, unary.ACOS, unary.ATAN, unary.ERF),
    *(unary.SINH, unary.COSH, unary.ASINH, unary.ACOSH, unary.ATANH),
)
_register({op: f"{op.name}(x)" for op in _AS_NAMED_IN_C})

_register(
    {
        unary.RSQRT: "1 / sqrt(x)",
        unary.RECIPROCAL: "1 / x",
        unary.NEG: "-x",
        unary.ABS: "absolute(x)",
        unary.SIGN: "(x > T(0)) - (x < T(0))",
        elementwise.ADD: "a + b",
        elementwise.SUB: "a - b",
        elementwise.MUL: "a * b",
        elementwise.DIV: "a / b",
        elementwise.POW: "power(a, b)",
        elementwise.ATAN2: "atan2(a, b)",
        elementwise.MAXIMUM: "larger(a, b)",
        elementwise.MINIMUM: "smaller(a, b)",
        elementwise.CLAMP_MIN: "larger(a, b)",
        elementwise.CLAMP_MAX: "smaller(a, b)",
        elementwise.WHERE: "a ? b : c",
        logic.BITWISE_NOT: "x ^ T(-1)",  # for a bool, that is true
        logic.BITWISE_AND: "a & b",
        logic.BITWISE_OR: "a | b",
        logic.BITWISE_XOR: "a ^ b",
        logic.BITWISE_LEFT_SHIFT: "shifts_out(b) ? 0 : uint64(a) << b",
        logic.BITWISE_RIGHT_SHIFT: "shifts_out(b) ? T(-(a < T(0))) : a >> b",
    }
)

_register(
    {
        elementwise.FLOOR_DIVIDE: "flooring(a, b, fault).quotient",
        elementwise.REMAINDER: "flooring(a, b, fault).remainder",
        elementwise.TRUNC_DIVIDE: "truncating(a, b, fault).quotient",
        elementwise.FMOD: "truncating(a, b, fault).remainder",
    },
    fault=Fault.DIVISOR,
)

_register(
    {BINARY_CROSS_ENTROPY: "cross_entropy(probability(a, prediction), probability(b, target))"},
    prediction=Fault.PREDICTION,
    target=Fault.TARGET,
)

_register(
    {
        logic.EQ: "a == b",
        logic.NE: "a != b",
        logic.LT: "a < b",
        logic.LE: "a <= b",
        logic.GT: "a > b",
        logic.GE: "a >= b",
        logic.ISNAN: "is_nan(x)",
        logic.ISINF: "!is_finite(x) && !is_nan(x)",
        logic.ISFINITE: "is_finite(x)",
    },
    dtype=np.bool_,
)


def _rounded(function: str, x: GpuArray) -> GpuArray:
    return evaluate(f"{function}(x)", x) if x.dtype.kind == "f" else x.copy("K")


implements(unary.FLOOR)(partial(_rounded, "floor"))
implements(unary.CEIL)(partial(_rounded, "ceil"))
implements(unary.TRUNC)(partial(_rounded, "trunc"))
implements(unary.ROUND)(partial(_rounded, "rint"))


@implements(CAST)
def _cast(x: GpuArray, *, dtype: DType) -> GpuArray:
    return x.astype(dtype.numpy)


@implements(REINTERPRET)
def _reinterpret(x: GpuArray, *, dtype: DType) -> GpuArray:
    return x.astype(np.bool_) if dtype is bool_ else x.view(dtype.numpy)
