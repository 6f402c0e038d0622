"""Activations, as exporters spell those that their opset lacks and as models write them by hand."""

from __future__ import annotations

from math import pi, sqrt

from wingrad.core.op import Op
from wingrad.graph.ir import Value
from wingrad.graph.passes.patterns import Match, Pattern, Row, number, op, product, var
from wingrad.ops.activations import (
    GELU,
    HARDSWISH,
    HARDTANH,
    LOG_SOFTMAX,
    RELU,
    SIGMOID,
    SILU,
    SOFTMAX,
    TANH,
)
from wingrad.ops.elementwise import CLAMP_MAX, CLAMP_MIN, MAXIMUM, MINIMUM
from wingrad.ops.reductions import AMAX, SUM
from wingrad.ops.unary import ERF, EXP, LOG

x = var("x")


def _as(activation: Op, pattern: Pattern, **attrs: str) -> Row:
    def replacement(match: Match) -> Value | None:
        is_floating = match.spec.dtype.is_floating_point
        return match.replace(activation, match.x, **attrs) if is_floating else None

    return Row(pattern, replacement)


def _at_least(value: Pattern) -> Pattern:
    return op((CLAMP_MIN, MAXIMUM), value, number("low")) | op(RELU, value)


def _at_most(value: Pattern) -> Pattern:
    return op((CLAMP_MAX, MINIMUM), value, number("high"))


def _clip(match: Match) -> Value | None:
    low, high = match.get("low") or 0.0, match.high
    if not (match.spec.dtype.is_floating_point and low <= high):
        return None
    return match.replace(HARDTANH, match.x, min_val=low, max_val=high)


def _clipped(value: Pattern, low: float, high: float) -> Pattern:
    return op(HARDTANH, value, min_val=low, max_val=high)


# A hard sigmoid is no op of its own: it is left as a HARDTANH with arithmetic beside it.
_HARD_SWISH = (
    x * _clipped(product(x, times=1 / 6) + 0.5, 0, 1)
    | product(x, _clipped(x + 3.0, 0, 6), times=1 / 6)
    | product(x, _clipped(x, -3, 3) + 3.0, times=1 / 6)
)

_SLOPE, _CUBIC = sqrt(2 / pi), 0.044715
_ERF = op(ERF, product(x, times=sqrt(0.5)))
_TANH = op(
    TANH,
    product(x + product(x, x, x, times=_CUBIC), times=_SLOPE)
    | product(x, product(x, x, times=_CUBIC) + 1.0, times=_SLOPE),
)


def _gelu(odd: Pattern) -> Pattern:
    return product(x, odd + 1.0, times=0.5) | x * (odd * 0.5 + 0.5)


_SHIFTED = x - op(AMAX, x, axes=var("axes"), keepdims=True)
_TOTAL = op(SUM, op(EXP, _SHIFTED), axes=var("axes"), keepdims=True)


def _along_one_axis(softmax: Op, pattern: Pattern) -> Row:
    def replacement(match: Match) -> Value | None:
        return match.replace(softmax, match.x, axis=match.axes[0]) if len(match.axes) == 1 else None

    return Row(pattern, replacement)


ROWS = [
    Row(_at_most(_at_least(x)) | _at_least(_at_most(x)), _clip),
    _as(RELU, op((CLAMP_MIN, MAXIMUM), x, 0.0)),
    _as(SILU, x * op(SIGMOID, x)),
    _as(HARDSWISH, _HARD_SWISH),
    _as(GELU, _gelu(_ERF), approximate="none"),
    _as(GELU, _gelu(_TANH), approximate="tanh"),
    _along_one_axis(SOFTMAX, op(EXP, _SHIFTED) / _TOTAL),
    _along_one_axis(LOG_SOFTMAX, _SHIFTED - op(LOG, _TOTAL)),
]
