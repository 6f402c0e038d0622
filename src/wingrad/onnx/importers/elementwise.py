"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from wingrad.core.dtype import float16
from wingrad.core.tensor import Tensor
from wingrad.onnx.aligning import aligning
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import stored_dtype, working_dtype
from wingrad.ops import elementwise, logic, unary
from wingrad.ops.cast import reinterpret

_SAME_MEANING: dict[str, Callable[..., Any]] = {
    "Abs": unary.abs,
    "Acos": unary.acos,
    "Acosh": unary.acosh,
    "Add": elementwise.add,
    "And": logic.logical_and,
    "Asin": unary.asin,
    "Asinh": unary.asinh,
    "Atan": unary.atan,
    "Atanh": unary.atanh,
    "BitwiseAnd": logic.bitwise_and,
    "BitwiseNot": logic.bitwise_not,
    "BitwiseOr": logic.bitwise_or,
    "BitwiseXor": logic.bitwise_xor,
    "Ceil": unary.ceil,
    "Cos": unary.cos,
    "Cosh": unary.cosh,
    "Equal": logic.eq,
    "Exp": unary.exp,
    "Expm1": unary.expm1,
    "Floor": unary.floor,
    "Greater": logic.gt,
    "GreaterOrEqual": logic.ge,
    "IsNaN": logic.isnan,
    "Less": logic.lt,
    "LessOrEqual": logic.le,
    "Log": unary.log,
    "Log1p": unary.log1p,
    "Mul": elementwise.mul,
    "Neg": unary.neg,
    "Not": logic.logical_not,
    "Or": logic.logical_or,
    "Reciprocal": unary.reciprocal,
    "Round": unary.round,
    "Sin": unary.sin,
    "Sinh": unary.sinh,
    "Sqrt": unary.sqrt,
    "Sub": elementwise.sub,
    "Tan": unary.tan,
    "Where": elementwise.where,
    "Xor": logic.logical_xor,
}
_BROADCASTING = ("Add", "And", "Mul", "Or", "Sub", "Where")
for _operator, _function in _SAME_MEANING.items():
    importer(_operator)(aligning(_function) if _operator in _BROADCASTING else _function)


@importer("Identity")
def identity(value: Any) -> Any:
    return value


@importer("Erf")
def erf(x: Tensor) -> Tensor:
    return x.erf().to(x.dtype)


@importer("Sign")
def sign(x: Tensor) -> Tensor:
    return x.where(x.isnan(), x.sign())


@importer("Div")
@aligning
def div(a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode=None if a.is_floating_point() else "trunc")


@importer("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


@importer("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the type of the base, whatever the exponent's."""
    if exponent.is_floating_point() and not base.is_floating_point():
        return (base.double() ** exponent.double()).to(base.dtype)
    return base ** exponent.to(base.dtype)


@importer("Sum")
def total(*terms: Tensor) -> Tensor:
    return reduce(elementwise.add, terms)


@importer("Mean")
def mean(*terms: Tensor) -> Tensor:
    return total(*terms) / len(terms)


@importer("Max")
def maximum(*tensors: Tensor) -> Tensor:
    return reduce(elementwise.maximum, tensors)


@importer("Min")
def minimum(*tensors: Tensor) -> Tensor:
    return reduce(elementwise.minimum, tensors)


@importer("Clip")
def clip(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    """The bounds are attributes before opset 11."""
    lower, upper = min if low is None else low, max if high is None else high
    return x if lower is None and upper is None else x.clamp(lower, upper)


@importer("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return x.isinf() & elementwise.where(x < 0, bool(detect_negative), bool(detect_positive))


@importer("BitShift")
def bit_shift(x: Tensor, bits: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        unsupported("direction", direction)
    return x << bits if direction == "LEFT" else x >> bits


# `saturate` and `round_mode` concern only casts to 8-bit floats, and those types are refused.
@importer("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(stored_dtype(to)).to(working_dtype(to))


@importer("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(like.dtype)


@importer("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = stored_dtype(to)
    # The widths must agree, so this is a float16 that is being computed in float32.
    if x.is_floating_point() and dtype.itemsize == float16.itemsize:
        x = x.half()
    return reinterpret(x, dtype).to(working_dtype(to))
