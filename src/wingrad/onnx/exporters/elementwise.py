"""Arithmetic, mathematical functions, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from wingrad.core.dtype import bool_, float32, float64, int64, uint64
from wingrad.core.op import Op
from wingrad.onnx.exporters.draft import EXPORTERS, Draft, Wire, exporter
from wingrad.onnx.exporters.layers import with_bias
from wingrad.ops import elementwise, logic, unary
from wingrad.ops.losses import _LEAST_LOG, BINARY_CROSS_ENTROPY


def _is_negative(x: Wire) -> Wire:
    """True of -0.0 too."""
    return (x < 0) | (1 / x < 0)


def _is_infinite(g: Draft, x: Wire) -> Wire:
    return g.add("IsInf", x if x.dtype is float64 else x.to(float32))


def _trunc(g: Draft, x: Wire) -> Wire:
    return g.where(x < 0, g.add("Ceil", x), g.add("Floor", x))


def _log1p(g: Draft, x: Wire) -> Wire:
    # Kahan's form: the quotient undoes the rounding of the sum.
    total = x + 1
    is_itself = total.equals(1) | x.equals(math.inf)
    return g.where(is_itself, x, g.add("Log", total) * (x / (total - 1)))


def _atan2(g: Draft, y: Wire, x: Wire) -> Wire:
    rise, run = abs(y), abs(x)
    slope = g.where(rise.equals(run), (rise > 0).to(y.dtype), rise / run)  # for 0/0 and inf/inf
    angle = g.add("Atan", slope)
    angle = g.where(_is_negative(x), math.pi - angle, angle)
    return g.where(_is_negative(y), -angle, angle)


def _fmod(g: Draft, a: Wire, b: Wire) -> Wire:
    return g.add("Mod", a, b, fmod=1) if a.dtype.is_floating_point else a - a / b * b


def _opposes(rest: Wire, divisor: Wire) -> Wire:
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _remainder(g: Draft, a: Wire, b: Wire) -> Wire:
    if not a.dtype.is_floating_point:
        return a % b
    rest = _fmod(g, a, b)
    return g.where(_opposes(rest, b), rest + b, rest)


def _floor_divide(g: Draft, a: Wire, b: Wire) -> Wire:
    if not a.dtype.is_floating_point:
        return a // b
    # Not floor(a / b), whose quotient may round up to a whole number: 1 // 0.1 is 9.
    rest = _fmod(g, a, b)
    quotient = g.add("Round", (a - rest) / b) - _opposes(rest, b).to(a.dtype)
    return g.where(b.equals(0), a / b, quotient)


def _shift(direction: str, g: Draft, a: Wire, b: Wire) -> Wire:
    """BitShift takes unsigned integers, and has no meaning for a count beyond their width."""
    value, count = a.to(int64), b.to(int64)
    # The complement of a negative number shifts in zeros.
    is_flipped = (value < 0) & g.constant(direction == "RIGHT" and a.dtype is not uint64)
    value = g.where(is_flipped, -1 - value, value)
    shifted = g.add("BitShift", value.to(uint64), (count % 64).to(uint64), direction=direction)
    value = g.where((count >= 0) & (count < 64), shifted.to(int64), 0)
    return g.where(is_flipped, -1 - value, value)


def _binary_cross_entropy(g: Draft, p: Wire, target: Wire) -> Wire:
    yes, no = (g.add("Max", log, _LEAST_LOG) for log in (g.add("Log", p), _log1p(g, -p)))
    return (target - 1) * no - target * yes


def _node(operator: str) -> Callable[..., Wire]:
    return lambda g, *inputs: g.add(operator, *inputs)


def _rounding(formula: Callable[..., Wire]) -> Callable[..., Wire]:
    return lambda g, x: formula(g, x) if x.dtype.is_floating_point else x


def _test(formula: Callable[..., Wire], of_integers: bool) -> Callable[..., Wire]:
    def export(g: Draft, x: Wire) -> Wire:
        if x.dtype.is_floating_point:
            return formula(g, x)
        return x <= x if of_integers else x < x

    return export


_SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp log neg reciprocal sin sinh"
_FORMULAS: dict[Op, Callable[..., Wire]] = {
    **{
        getattr(unary, name.upper()): _node(name.title())
        for name in (*_SAME_NAME.split(), "sqrt", "tan")
    },
    unary.RSQRT: lambda g, x: g.add("Reciprocal", g.add("Sqrt", x)),
    unary.EXPM1: lambda g, x: g.add("Tanh", x * 0.5) * (g.add("Exp", x) + 1),  # does not cancel
    unary.LOG1P: _log1p,
    unary.LOG2: lambda g, x: g.add("Log", x) / math.log(2),
    unary.LOG10: lambda g, x: g.add("Log", x) / math.log(10),
    unary.SIGN: lambda g, x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),  # 0 for NaN
    unary.FLOOR: _rounding(_node("Floor")),
    unary.CEIL: _rounding(_node("Ceil")),
    unary.ROUND: _rounding(_node("Round")),
    unary.TRUNC: _rounding(_trunc),
    elementwise.ADD: lambda g, a, b: with_bias(g, a, b) or a + b,
    elementwise.SUB: _node("Sub"),
    elementwise.MUL: _node("Mul"),
    elementwise.DIV: _node("Div"),
    elementwise.POW: _node("Pow"),
    elementwise.MAXIMUM: _node("Max"),
    elementwise.MINIMUM: _node("Min"),
    elementwise.CLAMP_MIN: _node("Max"),
    elementwise.CLAMP_MAX: _node("Min"),
    elementwise.ATAN2: _atan2,
    elementwise.FMOD: _fmod,
    elementwise.REMAINDER: _remainder,
    elementwise.FLOOR_DIVIDE: _floor_divide,
    elementwise.TRUNC_DIVIDE: lambda g, a, b: _rounding(_trunc)(g, a / b),
    logic.EQ: _node("Equal"),
    logic.NE: lambda g, a, b: ~a.equals(b),
    logic.LT: _node("Less"),
    logic.LE: _node("LessOrEqual"),
    logic.GT: _node("Greater"),
    logic.GE: _node("GreaterOrEqual"),
    logic.ISNAN: _test(_node("IsNaN"), of_integers=False),
    logic.ISINF: _test(_is_infinite, of_integers=False),
    logic.ISFINITE: _test(lambda g, x: abs(x) < math.inf, of_integers=True),
    logic.BITWISE_LEFT_SHIFT: partial(_shift, "LEFT"),
    logic.BITWISE_RIGHT_SHIFT: partial(_shift, "RIGHT"),
    BINARY_CROSS_ENTROPY: _binary_cross_entropy,
}


def _on_common_types(formula: Callable[..., Wire], g: Draft, *inputs: Wire) -> Wire:
    return formula(g, *(each.widened() for each in inputs))


def _bitwise(operator: str, g: Draft, *inputs: Wire) -> Wire:
    return g.add(operator if inputs[0].dtype is bool_ else f"Bitwise{operator}", *inputs)


EXPORTERS.update({op: partial(_on_common_types, formula) for op, formula in _FORMULAS.items()})
EXPORTERS.update(
    {
        logic.BITWISE_NOT: partial(_bitwise, "Not"),
        logic.BITWISE_AND: partial(_bitwise, "And"),
        logic.BITWISE_OR: partial(_bitwise, "Or"),
        logic.BITWISE_XOR: partial(_bitwise, "Xor"),
    }
)


@exporter(elementwise.WHERE)
def _where(g: Draft, condition: Wire, yes: Wire, no: Wire) -> Wire:
    return g.where(condition, yes.widened(), no.widened())
