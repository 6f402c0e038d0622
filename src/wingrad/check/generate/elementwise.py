"""Rules for operators that work element by element."""

from __future__ import annotations

import numpy as np
from onnx import helper

from wingrad.check.generate.draft import Draft, Value
from wingrad.check.generate.numbers import EVERY, WITH_SPECIAL
from wingrad.check.generate.rules import broadcastable, rule
from wingrad.core.op import Array

_ANY = {"styles": EVERY, "takes_empty": True}


@rule("Relu Sigmoid Tanh Exp Erf Softplus HardSwish", weight=2, kinds="f", **_ANY)
@rule("Abs Neg Floor Ceil Round Identity Not BitwiseNot IsNaN Dropout", **_ANY)
@rule("Sign Sqrt Log Reciprocal Softsign Mish Atan Asinh Sinh Cosh", **_ANY)
@rule("Sin Cos Tan Asin Acos Acosh Atanh", styles=WITH_SPECIAL)
def _plain(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x)


@rule("LeakyRelu Elu Celu ThresholdedRelu Selu HardSigmoid", weight=2, **_ANY)
def _with_slopes(draft: Draft, operator: str, x: Value) -> Value:
    alpha, other = draft.maybe(0.1, 0.25, 0.5, 2.0, probability=0.8), draft.maybe(0.3, 0.75, 1.5)
    return draft.add(operator, x, alpha=alpha, beta=other, gamma=other)


@rule("Gelu", weight=2, **_ANY)
def _gelu(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x, approximate=draft.maybe("tanh"))


@rule("Shrink", kinds="f")
def _shrink(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x, bias=draft.maybe(0.5, 1.5), lambd=draft.maybe(0.25, 1.5))


@rule("IsInf", **_ANY)
def _is_inf(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x, detect_negative=draft.maybe(0), detect_positive=draft.maybe(0))


@rule("Clip", weight=3, **_ANY)
def _clip(draft: Draft, operator: str, x: Value) -> Value:
    low, high = draft.pick(
        (0.0, 6.0), (-1.0, 1.0), (0.0, 1.0), (-2.0, -1.0), (1.0, 1.0), (1.0, 3.0)
    )
    if x.dtype.kind == "u":
        low, high = abs(low), abs(low) + abs(high)
    if draft.opset >= 13 and draft.chance(0.08):  # from then on, the standard says who wins
        low, high = high, low
    low_or_none, high_or_none = (draft.maybe(end, probability=0.8) for end in (low, high))
    return draft.add(operator, x, min=low_or_none, max=high_or_none)


def _partner(draft: Draft, x: Value) -> Value:
    """Another value of the graph, or a new one, that `x` broadcasts with."""
    alike = [v for v in draft.values if (v.shape, v.dtype) == (x.shape, x.dtype)]
    if alike and draft.chance(0.5):
        return draft.pick(*alike)
    if draft.chance(0.05):
        return x
    if x.dtype.kind != "b" and draft.chance(0.15):  # what an optimiser may take for a no-op
        return draft.number(np.full(broadcastable(draft, x.shape), draft.pick(0, 1, 1, 2)), x)
    shape = broadcastable(draft, x.shape)
    if x.size <= 512 and draft.chance(0.3):  # stretch `x` too
        own = x.shape[x.rank - len(shape) :]
        shape = tuple(draft.size(4) if n == 1 else m for n, m in zip(own, shape, strict=True))
        shape = (draft.size(4), *shape) if len(shape) == x.rank < 5 and draft.chance(0.4) else shape
    return draft.operand(shape, x.dtype)


@rule("Add Sub Mul Div", weight=4, **_ANY)
@rule("Equal Greater Less GreaterOrEqual LessOrEqual And Or Xor", **_ANY)
@rule("BitwiseAnd BitwiseOr BitwiseXor", **_ANY)
def _binary(draft: Draft, operator: str, x: Value) -> Value:
    operands = [x, _partner(draft, x)]
    if operator == "Div" and x.dtype.kind != "f":
        return draft.add(operator, x, _nonzero(draft, operands[1]))
    return draft.add(operator, *(operands[::-1] if draft.chance(0.35) else operands))


def _nonzero(draft: Draft, like: Value) -> Value:
    array = draft.array(like)
    return draft.give(np.where(array == 0, 3, array).astype(like.dtype))


@rule("Mod", weight=2)
def _mod(draft: Draft, operator: str, x: Value) -> Value:
    fmod = 1 if x.dtype.kind == "f" else draft.maybe(1)
    return draft.add(operator, x, _nonzero(draft, _partner(draft, x)), fmod=fmod)


@rule("Pow", weight=3)
def _pow(draft: Draft, operator: str, x: Value) -> Value:
    if x.dtype.kind != "f":
        powers = draft.numbers.integers(0, 4, broadcastable(draft, x.shape))
        return draft.add(operator, x, draft.give(powers.astype(x.dtype)))
    if draft.chance(0.35):
        return draft.add(
            operator, x, draft.give(draft.ordinary(broadcastable(draft, x.shape), x.dtype))
        )
    power = draft.pick(2, 2, 3, 0.5, -1, 1, 0, -0.5, -2, 4, 1.5)
    is_integer = draft.opset >= 12 and power == int(power) and draft.chance(0.2)
    return draft.add(
        operator, x, draft.give(np.asarray(power, np.int64 if is_integer else x.dtype))
    )


@rule("BitShift")
def _shift(draft: Draft, operator: str, x: Value) -> Value:
    amounts = draft.numbers.integers(0, 5, broadcastable(draft, x.shape)).astype(x.dtype)
    return draft.add(operator, x, draft.give(amounts), direction=draft.pick("LEFT", "RIGHT"))


@rule("Max Min Sum Mean", weight=2, styles=WITH_SPECIAL, takes_empty=True)
def _variadic(draft: Draft, operator: str, x: Value) -> Value:
    others = (
        draft.operand(broadcastable(draft, x.shape), x.dtype)
        for _ in range(draft.pick(0, 1, 1, 2, 3))
    )
    operands = [x, *others]
    draft.random.shuffle(operands)
    return draft.add(operator, *operands)


@rule("PRelu", weight=2, kinds="f")
def _prelu(draft: Draft, operator: str, x: Value) -> Value:
    by_channel = x.rank > 2 and draft.chance(0.5)
    shape = (x.shape[1], *[1] * (x.rank - 2)) if by_channel else broadcastable(draft, x.shape)
    return draft.add(operator, x, draft.weight(shape, x))


@rule("Where", weight=2, **_ANY)
def _where(draft: Draft, operator: str, x: Value) -> Value:
    dtype = draft.pick(np.float32, np.float32, np.int64)
    shapes = (draft.pick(x.shape, (3, *x.shape), broadcastable(draft, x.shape)) for _ in "xy")
    return draft.add(operator, x, *(draft.operand(shape, dtype) for shape in shapes))


@rule("Cast", weight=3, **_ANY)
def _cast(draft: Draft, operator: str, x: Value) -> Value:
    name = draft.pick(*"float32 float32 float64 float16 int32 int32 int64 int8 uint8 bool".split())  # noqa: SIM905
    return draft.add(operator, x, to=helper.np_dtype_to_tensor_dtype(np.dtype(name)))


def _grid(draft: Draft, x: Value, dtype: type) -> dict[str, object]:
    """A scale that is a power of two divides exactly, so that ties are ties."""
    axis = draft.axis(x.rank) if x.rank and draft.opset >= 13 and draft.chance(0.4) else None
    shape = () if axis is None else (x.shape[axis],)
    scale = np.asarray(2.0 ** draft.numbers.integers(-5, 1, shape), np.float32)
    zero: Array = np.asarray(draft.numbers.integers(0, 100, shape) * draft.pick(0, 1), dtype)
    return {f"{s}_{n}": v for s in "xy" for n, v in (("scale", scale), ("zero_point", zero))} | {
        "axis": axis
    }


@rule("QuantizeLinear", kinds="f")
def _quantize(draft: Draft, operator: str, x: Value) -> Value:
    settings = _grid(draft, x, draft.pick(np.uint8, np.int8))
    return draft.add(operator, x, draft.number(settings["y_scale"], x), **settings)


@rule("DequantizeLinear", styles=EVERY)
def _dequantize(draft: Draft, operator: str, x: Value) -> Value:
    settings = _grid(draft, x, x.dtype.type)
    return draft.add(
        operator, x, **settings | ({"x_zero_point": None} if x.dtype.itemsize > 1 else {})
    )
