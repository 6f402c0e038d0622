"""The chains of operators that optimisers rewrite, and near misses that they must leave alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import pi, sqrt
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from wingrad.check.generate.draft import Draft, Value
from wingrad.check.generate.products import gemm
from wingrad.check.generate.reductions import batch_norm
from wingrad.check.generate.rules import RULES, broadcastable
from wingrad.check.generate.windows import convolution, pooling

_Builder = Callable[[Draft, Value], Value]


class Pattern(NamedTuple):
    build: _Builder
    ranks: Sequence[int]
    weight: int


PATTERNS: list[Pattern] = []


def _pattern(*ranks: int, weight: int = 1) -> Callable[[_Builder], _Builder]:
    def register(build: _Builder) -> _Builder:
        PATTERNS.append(Pattern(build, ranks or range(1, 6), weight))
        return build

    return register


def apply(draft: Draft, operator: str, x: Value) -> Value:
    """One operator by its rule. Of several results, any."""
    result = RULES[operator].build(draft, operator, x)
    return result if isinstance(result, Value) else draft.pick(*result)


def _either_way(draft: Draft, operator: str, a: Value, b: Value) -> Value:
    return draft.add(operator, *draft.pick((a, b), (a, b), (b, a)))


def _nearly(draft: Draft, number: float, like: Value) -> Value:
    """The constant that a pattern needs, or now and then another."""
    return draft.number(number if draft.chance(0.85) else number * draft.pick(1.25, 0.8), like)


@_pattern(weight=2)
def activation(draft: Draft, x: Value) -> Value:
    kind = draft.pick(
        *["Relu"] * 5, "Clip", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "other", "written out"
    )
    if kind == "written out":
        return draft.pick(_swish, _hard_swish, gelu, _mish)(draft, x)
    newer = ["HardSwish"] * (draft.opset >= 14) + ["Gelu"] * (draft.opset >= 20)
    return apply(
        draft, draft.pick("Elu", "HardSigmoid", "PRelu", *newer) if kind == "other" else kind, x
    )


def _swish(draft: Draft, x: Value) -> Value:
    gate = draft.add("Mul", x, draft.number(1.702, x)) if draft.chance(0.3) else x
    return _either_way(draft, "Mul", x, draft.add("Sigmoid", gate))


def _hard_swish(draft: Draft, x: Value) -> Value:
    if draft.chance(0.5):
        return draft.add("Mul", x, draft.add("HardSigmoid", x, alpha=draft.pick(1 / 6, 0.2)))
    gate = draft.add("Clip", draft.add("Add", x, _nearly(draft, 3, x)), min=0.0, max=6.0)
    return draft.add("Div", draft.add("Mul", x, gate), _nearly(draft, 6, x))


def _mish(draft: Draft, x: Value) -> Value:
    return draft.add("Mul", x, draft.add("Tanh", draft.add("Softplus", x)))


@_pattern()
def gelu(draft: Draft, x: Value) -> Value:
    if draft.chance(0.6):
        curve = draft.add("Erf", draft.add("Div", x, _nearly(draft, sqrt(2), x)))
    else:
        cube = draft.add(
            "Mul", draft.add("Pow", x, draft.number(3, x)), _nearly(draft, 0.044715, x)
        )
        inner = draft.add("Mul", draft.add("Add", x, cube), draft.number(sqrt(2 / pi), x))
        curve = draft.add("Tanh", inner)
    gate, half = draft.add("Add", curve, draft.number(1, x)), _nearly(draft, 0.5, x)
    if draft.chance(0.5):
        return draft.add("Mul", draft.add("Mul", x, gate), half)
    return draft.add("Mul", draft.add("Mul", x, half), gate)


def _by_constant(draft: Draft, x: Value, operator: str) -> Value:
    """By one number, by one for each channel, or by a shape that looks like that and is not."""
    by_channel = (x.shape[1], *[1] * (x.rank - 2)) if x.rank > 1 else x.shape
    shape = draft.pick((), by_channel, by_channel, x.shape[-1:], broadcastable(draft, x.shape))
    if operator == "Div":
        return draft.add(operator, x, draft.positive(shape, x))
    return _either_way(draft, operator, x, draft.weight(shape, x))


def _epilogue(draft: Draft, y: Value, skip: Value | None = None) -> Value:
    """What gets folded into a product."""
    for step in draft.random.sample(range(4), draft.pick(0, 1, 1, 1, 2, 3)):
        if step == 0 and y.rank > 1:
            y = batch_norm(draft, "BatchNormalization", y)
        elif step == 1:
            y = _by_constant(draft, y, draft.pick("Mul", "Mul", "Div"))
        elif step == 2:
            y = _by_constant(draft, y, draft.pick("Add", "Add", "Sub"))
        else:
            other = (
                skip if skip and skip.shape == y.shape else draft.operand(y.shape, y.dtype, True)
            )
            y = _either_way(draft, "Add", y, other)
    return activation(draft, y) if draft.chance(0.7) else y


def same_conv(
    draft: Draft, x: Value, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1
) -> Value:
    rank, inputs = x.rank - 2, x.shape[1] // groups
    return draft.add(
        "Conv",
        x,
        draft.weight((outputs, inputs, *[kernel] * rank), x, inputs * kernel**rank),
        draft.weight([outputs], x, 4) if draft.chance(0.6) else None,
        kernel_shape=[kernel] * rank,
        pads=[kernel // 2] * 2 * rank,
        strides=[stride] * rank if stride > 1 else None,
        group=groups if groups > 1 else None,
    )


@_pattern(3, 4, weight=10)
def _convolution_block(draft: Draft, x: Value) -> Value:
    if draft.chance(0.4):
        return _epilogue(draft, same_conv(draft, x, x.shape[1], draft.pick(1, 3, 3)), x)
    return _epilogue(draft, apply(draft, draft.pick(*["Conv"] * 4, "ConvTranspose"), x), x)


@_pattern(3, 4, weight=3)
def _normalised_convolution(draft: Draft, x: Value) -> Value:
    return batch_norm(draft, "BatchNormalization", convolution(draft, "Conv", x))


@_pattern(3, 4, weight=2)
def _residual(draft: Draft, x: Value) -> Value:
    branch = same_conv(draft, x, x.shape[1])
    if draft.chance(0.5):
        branch = same_conv(draft, activation(draft, branch), x.shape[1], draft.pick(1, 3))
    skip = same_conv(draft, x, x.shape[1], 1) if draft.chance(0.3) else x
    return activation(draft, _either_way(draft, "Add", branch, skip))


@_pattern(3, 4, weight=2)
def _scaled_input(draft: Draft, x: Value) -> Value:
    """Folding a shift into the convolution after it is wrong at the padding."""
    operator = draft.pick("Mul", "Add", "Sub", "BatchNormalization")
    x = (
        batch_norm(draft, operator, x)
        if operator == "BatchNormalization"
        else _by_constant(draft, x, operator)
    )
    return convolution(draft, "Conv", x)


@_pattern(3, 4, weight=4)
def _padded_window(draft: Draft, x: Value) -> Value:
    sides = x.shape[2:]
    before, after = ([0, 0, *(draft.between(0, min(2, n - 1)) for n in sides)] for _ in range(2))
    mode, fill = draft.maybe("reflect", "edge", probability=0.25), draft.maybe(1.0, probability=0.2)
    pads = before + draft.pick(before, after)
    padded = draft.add("Pad", x, pads=pads, mode=mode, constant_value=fill, value=fill)
    return apply(draft, draft.pick("Conv", "Conv", "MaxPool", "AveragePool"), padded)


@_pattern(3, 4, weight=2)
def _pooled(draft: Draft, x: Value) -> Value:
    operator = draft.pick("MaxPool", "AveragePool")
    if draft.chance(0.5):
        return activation(draft, pooling(draft, operator, x)[0])
    return pooling(draft, operator, activation(draft, x))[0]


@_pattern(3, 4)
def _branches(draft: Draft, x: Value) -> Value:
    count = draft.pick(2, 2, 3)
    pieces = [same_conv(draft, x, draft.size(17), draft.pick(1, 3)) for _ in range(count)]
    pieces = [activation(draft, piece) if draft.chance(0.5) else piece for piece in pieces]
    return draft.add("Concat", *pieces, *[x] * draft.pick(0, 1), axis=1)


@_pattern(3, 4)
def squeeze_and_excite(draft: Draft, x: Value) -> Value:
    hidden = draft.add(
        "Relu", same_conv(draft, draft.add("GlobalAveragePool", x), draft.size(8), 1)
    )
    return draft.add("Mul", x, draft.add("Sigmoid", same_conv(draft, hidden, x.shape[1], 1)))


def linear(draft: Draft, x: Value, outputs: int) -> Value:
    product = draft.add("MatMul", x, draft.weight((x.shape[-1], outputs), x, x.shape[-1]))
    return _either_way(draft, "Add", product, draft.weight([outputs], x, 4))


@_pattern(2, 3, 4, weight=7)
def _dense_block(draft: Draft, x: Value) -> Value:
    if x.rank == 2 and draft.chance(0.5):
        return _epilogue(draft, gemm(draft, "Gemm", x), x)
    if draft.chance(0.3):
        x = apply(draft, "Transpose", x) if draft.chance(0.7) else _by_constant(draft, x, "Mul")
    y = linear(draft, x, draft.size()) if draft.chance(0.4) else apply(draft, "MatMul", x)
    return _epilogue(draft, y, x)


@_pattern(2, 3, 4, weight=2)
def layer_norm(draft: Draft, x: Value) -> Value:
    axes = draft.pick([x.rank - 1], [x.rank - 1], [draft.axis(x.rank, x.rank - 1)], [1])
    centred = draft.add("Sub", x, draft.add("ReduceMean", x, axes=axes)) if draft.chance(0.8) else x
    variance = draft.add("ReduceMean", draft.add("Pow", centred, draft.number(2, x)), axes=axes)
    spread = draft.add("Sqrt", draft.add("Add", variance, draft.number(draft.pick(1e-5, 0.01), x)))
    scaled = draft.add("Mul", draft.add("Div", centred, spread), draft.weight(x.shape[-1:], x))
    return draft.add("Add", scaled, draft.weight(x.shape[-1:], x))


@_pattern(2, 3, 4)
def _softmax(draft: Draft, x: Value) -> Value:
    if draft.chance(0.4):
        return draft.add("Log", apply(draft, "Softmax", draft.add("Tanh", x)))
    axes = [draft.axis(x.rank)]
    powers = draft.add("Exp", draft.add("Sub", x, draft.add("ReduceMax", x, axes=axes)))
    return draft.add("Div", powers, draft.add("ReduceSum", powers, axes=axes))


@_pattern(3, weight=2)
def attention(draft: Draft, x: Value) -> Value:
    length, heads, width = x.shape[1], draft.pick(1, 2, 4), draft.pick(2, 4, 8)

    def projected(order: list[int]) -> Value:
        split = draft.add("Reshape", linear(draft, x, heads * width), shape=[0, 0, heads, width])
        return draft.add("Transpose", split, perm=order)

    scores = draft.add("MatMul", projected([0, 2, 1, 3]), projected([0, 2, 3, 1]))
    scores = draft.add(draft.pick("Div", "Mul"), scores, _nearly(draft, sqrt(width), x))
    if draft.chance(0.5):
        causal = np.triu(np.full((length, length), -1e4), 1)
        scores = draft.add("Add", scores, draft.number(causal, x))
    mixed = draft.add("MatMul", draft.add("Softmax", scores, axis=3), projected([0, 2, 1, 3]))
    joined = draft.add(
        "Reshape", draft.add("Transpose", mixed, perm=[0, 2, 1, 3]), shape=[0, 0, -1]
    )
    return linear(draft, joined, x.shape[2])


@_pattern(2, 3, 4, 5, weight=4)
def _between_transposes(draft: Draft, x: Value) -> Value:
    order = draft.random.sample(range(x.rank), x.rank)
    y = draft.add("Transpose", x, perm=order)
    if draft.chance(0.6):
        inner = "Relu Add Mul Softmax ReduceMean ReduceMax Concat Pad Slice Split Tile Gather"
        y = apply(draft, draft.pick(*inner.split()), y)
    if y.rank == x.rank and draft.chance(0.4):
        return draft.add("Transpose", y, perm=np.argsort(order).tolist())
    return apply(draft, "Transpose", y) if y.rank else y


_MERGED = (
    "Reshape Reshape, Slice Slice, Pad Pad, Clip Clip, Relu Clip, Clip Relu, Relu Relu, Neg Neg, "
    "Neg Abs, Unsqueeze Squeeze, Concat Concat, Concat Slice, Concat Split, Pad Slice, Add Add, "
    "Mul Mul, Mul Add, Add Mul, Sub Sub, Div Mul, Mul Div, Sub Add, Add Relu, Mul Relu, Exp Log, "
    "Reciprocal Mul, Max Min, ReduceSum ReduceSum, ReduceMean ReduceMean, Tile Slice, Expand Add, "
    "Gather Gather, Reshape Transpose, Transpose Reshape, Identity Dropout, Softmax ArgMax, "
    "Relu ReduceMax, Neg ReduceMax, Mul Softmax, Add Softmax, Flatten MatMul, MatMul MatMul, "
    "LeakyRelu LeakyRelu, Sigmoid Mul, Abs Sqrt, Pow Sqrt, Pow Pow"
)


@_pattern(weight=14)
def _pair(draft: Draft, x: Value) -> Value:
    for operator in draft.pick(*_MERGED.split(", ")).split():
        x = apply(draft, operator, x) if x.rank in RULES[operator].ranks else x
    return x


@_pattern()
def _round_trip(draft: Draft, x: Value) -> Value:
    """Casts that look as if they cancel."""
    narrow = draft.pick(TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT16)
    return draft.add("Cast", draft.add("Cast", x, to=narrow), to=TensorProto.FLOAT)


@_pattern(weight=3)
def _twins(draft: Draft, x: Value) -> Value:
    """Two nodes that differ at most in their settings, which must not pass for one."""
    operator = draft.pick("LeakyRelu", "Elu", "Softmax", "Clip", "HardSigmoid", "Mul", "Add", "Sub")
    first, second = (apply(draft, operator, x) for _ in range(2))
    return draft.add(draft.pick("Add", "Sub", "Mul"), first, second)


@_pattern(weight=2)
def _folded(draft: Draft, x: Value) -> Value:
    """Arithmetic on constants alone."""
    constant = draft.operand(broadcastable(draft, x.shape), x.dtype, is_fed=False)
    operator = draft.pick(
        "Neg", "Abs", "Exp", "Round", "Floor", "Sub", "Div", "Mul", "Clip", "Relu"
    )
    return _either_way(draft, draft.pick("Add", "Mul"), x, apply(draft, operator, constant))


@_pattern(weight=2)
def _selected(draft: Draft, x: Value) -> Value:
    other = draft.weight(broadcastable(draft, x.shape), x)
    condition = draft.add(draft.pick("Greater", "Less"), x, draft.pick(other, draft.number(0, x)))
    condition = draft.add("Not", condition) if draft.chance(0.4) else condition
    return draft.add("Where", condition, *draft.pick((x, other), (other, x)))


@_pattern(2, 3, 4)
def flatten_by_shape(draft: Draft, x: Value) -> Value:
    """As PyTorch exports `x.reshape(x.shape[0], -1)`."""
    batch = draft.add("Gather", draft.add("Shape", x), draft.give(np.int64(0), is_fed=False))
    sizes = draft.add("Unsqueeze", batch, axes=[0]), draft.give(np.array([-1]), is_fed=False)
    return draft.add("Reshape", x, draft.add("Concat", *sizes, axis=0))


@_pattern(4)
def _channel_shuffle(draft: Draft, x: Value) -> Value:
    _, channels, *sides = x.shape
    groups = draft.pick(*(n for n in range(1, 9) if channels % n == 0))
    split = draft.add("Reshape", x, shape=[0, groups, channels // groups, *sides])
    return draft.add(
        "Reshape", draft.add("Transpose", split, perm=[0, 2, 1, 3, 4]), shape=[0, -1, *sides]
    )
