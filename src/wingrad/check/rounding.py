"""How far rounding may move one node's result, given exact inputs.

The allowance is a few units in the last place of a magnitude: that of the terms which a sound
implementation adds up, which may be far larger than the result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import prod, sqrt
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, defs

from wingrad.check.case import attributes, is_float
from wingrad.check.reference import Reference
from wingrad.core.op import Array

# Units in the last place. float16 is mostly computed in float32, and rounded once.
_UNITS = {"float16": 1, "float32": 8, "float64": 512}
QUOTIENT_ERROR = _UNITS["float32"] * float(np.finfo(np.float32).eps)
# The operators that round a quotient to a level, each with an input that moves that quotient.
QUANTIZING = {"DynamicQuantizeLinear": 0, "QLinearConv": 6, "QLinearMatMul": 6, "QuantizeLinear": 0}
_STEP = 1e-7  # by which inputs are moved to see how much a result depends on them

EXACT = frozenset(
    """Abs ArgMax ArgMin Ceil Clip Compress Concat Constant ConstantOfShape DepthToSpace Dropout
    Expand EyeLike Flatten Floor Gather GatherElements GatherND GlobalMaxPool Hardmax Identity Max
    MaxPool MaxUnpool Min Neg OneHot Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Round Sign
    Slice SpaceToDepth Split Squeeze ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze
    Where""".split()  # noqa: SIM905
)
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})
_SUMS = frozenset({"AveragePool", "CumSum", "GlobalAveragePool", "ReduceMean", "ReduceSum"})
# Their formulas give inf * 0 or inf / inf where the limit is a number. Either is right.
_HAVE_LIMITS = frozenset({"Gelu", "HardSwish", "Mish", "Softsign"})


def _for(operators: str, magnitude: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(operators.split(), magnitude)


# Each takes the absolute values of the result and of the inputs.
_ELEMENTWISE = {
    **_for("Add Sub Sum Mean Mod", lambda y, *terms: reduce(np.add, terms)),
    **_for("Mul Div Reciprocal Sqrt LeakyRelu PRelu DequantizeLinear", lambda y, *_: y),
    **_for("Cast CastLike", lambda y, x, *_: np.maximum(x, y)),
    # Vectorised approximations are accurate against 1, not against a small result.
    **_for("Sigmoid Tanh Erf Log Softsign HardSigmoid Shrink", lambda y, x: y + 1),
    **_for("Atan Asinh Elu Selu Celu", lambda y, x: y + 2),
    **_for("Gelu HardSwish Mish Softplus Sin Cos", lambda y, x: y + x + 1),
    **_for("Exp", lambda y, x: y * (1 + x)),
    **_for("Sinh Cosh", lambda y, x: y * (1 + x) + 1),
    **_for("Tan", lambda y, x: (1 + y * y) * (1 + x)),
    **_for("Asin Acos Acosh", lambda y, x: y + 1 + x / np.sqrt(np.abs(1 - x * x) + 1e-7)),
    **_for("Atanh", lambda y, x: y + 1 + x / (np.abs(1 - x * x) + 1e-7)),
    **_for("Pow", lambda y, x, power: y * (1 + power + np.abs(np.log(y + (y == 0))))),
}


def allowances(
    reference: Reference, values: Mapping[str, Any], dtypes: Mapping[str, Any], opset: int
) -> list[Any]:
    """For each output an array, or None where only one result is right."""
    operator, results = reference.node.op_type, [values[name] for name in reference.outputs]
    if operator in EXACT or not any(map(is_float, results)):
        return [None] * len(results)
    with np.errstate(all="ignore"):
        magnitudes = _magnitudes(reference, values, results, opset)
        losses = _lost_in_subgraphs(reference, values, dtypes)
    allowed: list[Array | None] = []
    for name, y, magnitude, lost in zip(
        reference.outputs, results, magnitudes, losses, strict=True
    ):
        if not is_float(y):
            allowed.append(None)
            continue
        unit, floor = _precision(dtypes[name], operator, opset)
        bound = np.where(np.isfinite(y) & np.isfinite(magnitude), unit * magnitude + lost, 0)
        bound = np.where((bound > 0) | (np.isfinite(y) & (y != 0)), bound + floor, 0)
        if operator in _HAVE_LIMITS:
            bound = np.where(np.isinf(values[reference.reads[0]]), np.inf, bound)
        allowed.append(bound)
    return allowed


def is_arbitrary(node: NodeProto, values: Mapping[str, Any]) -> bool:
    """Whether a node's results are random, or in an order of the runtime's choice."""
    if node.op_type == "Dropout":
        return any(np.any(values[name]) for name in node.input[2:] if name)
    is_unsorted = node.op_type == "TopK" and not attributes(node).get("sorted", 1)
    return is_unsorted or node.op_type.startswith(_RANDOM)


def quotient_to_move(node: NodeProto, values: Mapping[str, Any]) -> str | None:
    """For an operator that rounds a quotient to an integer, an input that moves that quotient."""
    if node.op_type == "QuantizeLinear" and np.all(np.frexp(values[node.input[1]])[0] == 0.5):
        return None  # a division by a power of two is exact
    return str(node.input[QUANTIZING[node.op_type]]) if node.op_type in QUANTIZING else None


def _lost_in_subgraphs(
    reference: Reference, values: Mapping[str, Any], dtypes: Mapping[str, Any]
) -> list[float]:
    """Noise does not reach the nodes of a subgraph, so a run in their own types is measured."""
    results = [values[name] for name in reference.outputs]
    if not any(each.HasField("g") for each in reference.node.attribute):
        return [0.0] * len(results)
    floats = [name for name in reference.reads if is_float(values[name])]
    narrow = reference.as_written()({**values, **{n: values[n].astype(dtypes[n]) for n in floats}})
    return [
        _UNITS["float32"] * largest(other - y) if is_float(y) and other.shape == y.shape else 0.0
        for y, other in zip(results, narrow, strict=True)
    ]


def _precision(dtype: Any, operator: str, opset: int) -> tuple[float, float]:
    """The relative allowance, and the least that may be lost to underflow."""
    if dtype == np.float64 and _has_float32_constants(operator, opset):
        dtype = np.dtype(np.float32)
    limits = np.finfo(dtype)
    floor = limits.smallest_subnormal if dtype == np.float16 else limits.tiny  # flushed to zero
    return _UNITS[dtype.name] * float(limits.eps), float(floor)


def _has_float32_constants(operator: str, opset: int) -> bool:
    if operator in ("Gelu", "HardSwish") or not defs.has(operator, opset):
        return True
    settings = defs.get_schema(operator, opset).attributes.values()
    return any(each.type.value == AttributeProto.FLOAT for each in settings)


def _magnitudes(
    reference: Reference, values: Mapping[str, Any], results: Sequence[Any], opset: int
) -> list[Any]:
    node, y = reference.node, results[0]
    inputs = [values[name] for name in node.input if name]
    if node.op_type in _ELEMENTWISE:
        return [_ELEMENTWISE[node.op_type](np.abs(y), *map(np.abs, inputs))]
    if node.op_type in _PRODUCTS:
        return [_of_product(reference, values, y)]
    if node.op_type in _SUMS:
        x = inputs[0]
        terms = x.size if node.op_type == "CumSum" else x.size / max(y.size, 1)
        return [reference({**values, node.input[0]: np.abs(x)})[0] * _growth(terms)]
    if node.op_type == "BatchNormalization" and len(results) == 1:
        x, scale, bias, mean, variance = inputs[0], *(_by_channel(v, y) for v in inputs[1:])
        gain = np.abs(scale) / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
        return [gain * (np.abs(x) + np.abs(mean)) + np.abs(bias)]
    if node.op_type in ("Resize", "Upsample", "GridSample"):  # coordinates are rounded too
        return [np.full_like(y, largest(inputs[0]) * (2 + max(*inputs[0].shape, *y.shape) / 4))]
    if _centres_one_number(node, inputs) and len(results) == 1:  # x - mean may be multiplied out
        gain = largest(inputs[1]) / sqrt(attributes(node).get("epsilon", 1e-5))
        return [gain * np.abs(inputs[0]) + np.abs(y)]
    return _measured(reference, values, results, opset)


def _centres_one_number(node: NodeProto, inputs: Sequence[Any]) -> bool:
    """Its result then ignores its input, so that no measurement shows the cancellation."""
    match node.op_type:
        case "InstanceNormalization":
            return bool(prod(inputs[0].shape[2:]) == 1)
        case "GroupNormalization":
            return bool(prod(inputs[0].shape[1:]) == attributes(node)["num_groups"])
        case "LayerNormalization":
            return bool(prod(inputs[0].shape[attributes(node).get("axis", -1) :]) == 1)
    return False


def _growth(terms: float) -> float:
    """The errors of a running sum add up like a random walk."""
    return 1 + sqrt(terms) / 8


def _of_product(reference: Reference, values: Mapping[str, Any], y: Array) -> Array:
    operator, first = reference.node.op_type, values[reference.reads[0]]
    squares = {name: np.square(values[name]) for name in reference.reads}
    if operator == "Gemm":  # alpha and beta may be negative, and would then cancel
        bias = dict.fromkeys(reference.node.input[2:], np.zeros(()))
        product = np.abs(reference(squares | bias)[0]) * abs(
            attributes(reference.node).get("alpha", 1)
        )
        magnitude = np.sqrt(product) + np.abs(y) + np.abs(reference({**values, **bias})[0])
    else:
        magnitude = np.sqrt(reference(squares)[0]) + np.abs(y)
    if not operator.startswith("Conv"):
        return np.asarray(magnitude * _growth(max(first.shape, default=1)))
    # Winograd's algorithm and the FFT mix the errors of neighbouring outputs.
    plane = tuple(range(2, y.ndim))
    worst = np.max(magnitude, plane, keepdims=True, where=np.isfinite(magnitude), initial=0)
    weight = values[reference.node.input[1]]
    return np.asarray(np.broadcast_to(worst * _growth(prod(weight.shape[1:])), y.shape))


def _measured(
    reference: Reference, values: Mapping[str, Any], results: Sequence[Any], opset: int
) -> list[Any]:
    """For any other operator: the largest result, and the most that one moves with the inputs."""
    random, node = np.random.default_rng(0), reference.node
    settings = set()
    if defs.has(node.op_type, opset):
        ports = zip(node.input, defs.get_schema(node.op_type, opset).inputs, strict=False)
        settings = {
            n for n, port in ports if port.differentiation_category.name == "NonDifferentiable"
        }
    data = {name: values[name] for name in reference.reads if name not in settings}
    data = {name: x for name, x in data.items() if is_float(x)}
    moves = [0.0] * len(results)
    for _ in range(2):
        moved = {n: np.asarray(x * random.normal(1, _STEP, x.shape)) for n, x in data.items()}
        for index, (y, other) in enumerate(
            zip(results, reference({**values, **moved}), strict=True)
        ):
            if is_float(y) and other.shape == y.shape:
                moves[index] = max(moves[index], largest(other - y) / _STEP)
    terms = max((max(x.shape, default=1) for x in data.values()), default=1)
    # A logarithm of nearly 1, and the gates of a recurrence, are accurate against 1.
    floor = float(any(part in node.op_type for part in ("Log", "Loss", "RNN", "LSTM", "GRU")))
    return [
        np.full_like(y, (largest(y) + move + floor) * _growth(terms)) if is_float(y) else None
        for y, move in zip(results, moves, strict=True)
    ]


def _by_channel(values: Array, like: Array) -> Array:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def largest(x: Any) -> float:
    return float(np.max(np.abs(x), where=np.isfinite(x), initial=0))
