"""Activations and their gradients, and softmax."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from wingrad.backends.cuda import maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import Fold
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.elementwise import evaluate
from wingrad.backends.cuda.ops.reductions import largest, reduced
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.op import Kernel, Op
from wingrad.core.spec import Spec
from wingrad.ops import activations as ops

# Each takes the op's attributes. A gradient multiplies `a`, and `b` is what the forward pass kept.
_EXPRESSIONS: dict[Op, Callable[..., str]] = {
    ops.RELU: lambda: "larger(x, T(0))",
    ops.RELU_GRAD: lambda: "b <= 0 ? 0 : a",
    ops.SIGMOID: lambda: "logistic(x)",
    ops.SIGMOID_GRAD: lambda: "a * (1 - b) * b",
    ops.TANH: lambda: "tanh(x)",
    ops.TANH_GRAD: lambda: "a * (1 - b * b)",
    ops.GELU: lambda approximate: f"x * Gelu<{int(approximate == 'tanh')}>::cdf(x)",
    ops.GELU_GRAD: lambda approximate: f"a * Gelu<{int(approximate == 'tanh')}>::slope(b)",
    ops.SILU: lambda: "x * logistic(x)",
    ops.SILU_GRAD: lambda: "a * logistic(b) * (1 + b * (1 - logistic(b)))",
    ops.LEAKY_RELU: lambda negative_slope: f"x > 0 ? x : x * {_literal(negative_slope)}",
    ops.LEAKY_RELU_GRAD: lambda negative_slope: f"b > 0 ? a : a * {_literal(negative_slope)}",
    ops.HARDTANH: lambda min_val, max_val: f"clamp(x, {_literal(min_val)}, {_literal(max_val)})",
    ops.HARDTANH_GRAD: lambda min_val, max_val: (
        f"b <= {_literal(min_val)} || b >= {_literal(max_val)} ? 0 : a"
    ),
    ops.HARDSWISH: lambda: "x * clamp(x + 3, 0, 6) / 6",
    ops.HARDSWISH_GRAD: lambda: "b <= -3 ? 0 : b < 3 ? a * (b / 3 + T(0.5)) : a",
}


def _literal(number: float) -> str:
    """By its bits, as C++ has no spelling for an infinity."""
    return f"T(__longlong_as_double(0x{struct.pack('>d', number).hex()}))"


def expression_of(op: Op, **attrs: Any) -> str:
    return _EXPRESSIONS[op](**attrs)


def _kernel_for(op: Op, *_: Spec, **attrs: Any) -> Kernel:
    return partial(evaluate, expression_of(op, **attrs))


for _op in _EXPRESSIONS:
    _op.kernel("cuda")(partial(_kernel_for, _op))

_TOTAL_WEIGHT = Fold("double", "0", "exp(x - top)")
# The total is 1 + rest. Leaving that 1 out keeps the digits of a result near zero.
_LOG_OF_TOTAL = Fold(
    "Sums",
    "{}",
    "x - top == 0 ? Sums{0, 1} : Sums{exp(x - top), 0}",
    finish="y = log1p(total.first + (total.second - 1));",
)


def _normalized(fold: Fold, body: str, x: GpuArray, *, axis: int) -> GpuArray:
    top, total, result = largest(x, (axis,)), reduced(x, (axis,), x.wide_dtype), x.new_like()
    fold((axis,), x=x, top=top, y=Out(total))
    maps.run(body, y=Out(result), x=x, top=top, total=total)
    return result


implements(ops.SOFTMAX)(partial(_normalized, _TOTAL_WEIGHT, "y = exp(x - top) / total;"))
implements(ops.LOG_SOFTMAX)(partial(_normalized, _LOG_OF_TOTAL, "y = x - top - total;"))
