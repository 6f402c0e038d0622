"""What the answer of a quantised file is checked against, and how closely.

The reference is ONNX Runtime without its optimisations, so that it computes in floats between
DequantizeLinear and QuantizeLinear, and with unsigned weights, whose sums never saturate.

Two right implementations round a few values to different levels, as their floats differ in the
last place. Each such value moves others in the next layer, until the outputs are a good part of
the file's quantisation noise apart. No fixed tolerance fits all files, so each file's is measured:
it is twice as far as the reference's own answer moves when the scales change in their fifth digit.
"""

import re
from collections.abc import Iterator
from math import isfinite
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from wingrad.bench import runtimes
from wingrad.bench.method import relative_error
from wingrad.core.op import Array
from wingrad.onnx.files import read_model
from wingrad.onnx.tensors import to_array

_NUDGE = 1e-4  # relative: a thousand times float32's rounding, and a hundredth of a level at 100
_MARGIN = 2
_FEWEST_DRAWS, _MOST_DRAWS = 2, 16
_QUANTIZED = re.compile(r"^Q[A-Z]|[Qq]uantize|Integer|NBits")  # in an operator's name
# Among a product's inputs: the data's zero point, and each weight with its own.
_PRODUCTS: dict[str, tuple[int | None, dict[int, int]]] = {
    "ConvInteger": (2, {1: 3}),
    "DynamicQuantizeLSTM": (None, {1: 9, 2: 11}),
    "DynamicQuantizeMatMul": (None, {1: 3}),
    "MatMulInteger": (2, {1: 3}),
    "MatMulIntegerToFloat": (4, {1: 5}),
    "QAttention": (6, {1: 7}),
    "QGemm": (2, {3: 5}),
    "QLinearConv": (2, {3: 5}),
    "QLinearMatMul": (2, {3: 5}),
}


def is_quantized(path: str) -> bool:
    return any(_QUANTIZED.search(node.op_type) for node in _nodes(read_model(Path(path))))


def reference(
    path: str, feeds: dict[str, Array], ours: list[Array], least: float
) -> tuple[list[Array], float]:
    """The answer without saturation, and a tolerance of at least `least`.

    Few outputs may stay put by chance, so more nudges are drawn before `ours` counts as wrong.
    """
    model, folder = read_model(Path(path)), str(Path(path).parent)
    _make_weights_unsigned(model, folder)
    scales = [(tensor, to_array(tensor, folder)) for tensor in _scales(model)]

    def answer() -> list[Array]:
        results = runtimes.run_as_written(model.SerializeToString(), folder, feeds)
        return [np.array(each, np.float64, ndmin=1) for each in results]

    expected, tolerance, rng = answer(), least, np.random.default_rng(0)
    for draws in range(1, _MOST_DRAWS + 1):
        for tensor, values in scales:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            factors = 1 + max(_NUDGE, np.finfo(dtype).eps) * rng.standard_normal(values.shape)
            nudged = np.asarray(values * factors, dtype)
            tensor.CopyFrom(numpy_helper.from_array(nudged, tensor.name))
        if isfinite(moved := relative_error(answer(), expected)):
            tolerance = max(tolerance, _MARGIN * moved)
        if draws >= _FEWEST_DRAWS and relative_error(ours, expected) <= tolerance:
            break
    return expected, tolerance


def _make_weights_unsigned(model: ModelProto, folder: str) -> None:
    """Without VNNI, ONNX Runtime adds pairs of unsigned by signed products in 16 bits."""
    stored = _stored(model)
    signed = {name for name, tensor in stored.items() if tensor.data_type == TensorProto.INT8}
    for node in _nodes(model):
        data_zero, weights = _PRODUCTS.get(node.op_type, (None, {}))
        given = dict(enumerate(node.input))
        for weight, zero in weights.items():
            is_mixed = given[weight] in signed and given.get(data_zero or -1) not in signed
            if not is_mixed or (given.get(zero) and given[zero] not in signed):
                continue
            node.input.extend([""] * (zero + 1 - len(node.input)))
            for position in (weight, zero):
                name = node.input[position]
                levels = to_array(stored[name], folder) if name else np.int8(0)
                node.input[position] = f"{node.output[0]}/unsigned {len(model.graph.initializer)}"
                unsigned = np.asarray(levels.view(np.uint8) ^ np.uint8(128))
                model.graph.initializer.append(
                    numpy_helper.from_array(unsigned, node.input[position])
                )


def _scales(model: ModelProto) -> list[TensorProto]:
    """The stored floats that a quantised operator reads, or that multiply a dynamic scale."""
    nodes = _nodes(model)
    dynamic = {node.output[1] for node in nodes if node.op_type == "DynamicQuantizeLinear"}
    read = {
        name
        for node in nodes
        if _QUANTIZED.search(node.op_type) or not dynamic.isdisjoint(node.input)
        for name in node.input
    }
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16)
    return [x for name, x in _stored(model).items() if name in read and x.data_type in floats]


def _stored(model: ModelProto) -> dict[str, TensorProto]:
    stored = {tensor.name: tensor for graph in _graphs(model.graph) for tensor in graph.initializer}
    constants = (node for node in _nodes(model) if node.op_type == "Constant")
    return stored | {node.output[0]: node.attribute[0].t for node in constants}


def _nodes(model: ModelProto) -> list[NodeProto]:
    return [node for graph in _graphs(model.graph) for node in graph.node]


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
