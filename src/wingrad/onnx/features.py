"""A model without its head: the graph up to the tensor that its last layer reads."""

from __future__ import annotations

from pathlib import Path

from onnx import GraphProto, NodeProto, TensorProto, helper

from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.onnx.files import read_model_and_weights
from wingrad.onnx.module import OnnxModule

_LAYERS = ("Conv", "FusedGemm", "FusedMatMul", "Gemm", "MatMul")
_VERDICTS = ("ArgMax", "LogSoftmax", "Sigmoid", "Softmax", "TopK", "ZipMap")  # made of logits
_MOVES = ("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose")
_QUANTIZING = ("Quantize", "QLinear", "QGemm", "QAttention", "Integer")


def load_features(path: Path) -> OnnxModule:
    """Its one output is what the last layer reads, or what the model gives if it ends otherwise."""
    try:
        model, weights = read_model_and_weights(path)
        _require_float(model.graph)
        _cut_at(model.graph, _features(model.graph))
        return OnnxModule(model, str(path.parent), weights).eval()
    except WingradError as error:
        raise FileError(f"cannot fine-tune {path}: {error}") from None


def _require_float(graph: GraphProto) -> None:
    for node in graph.node:
        if any(word in node.op_type for word in _QUANTIZING):
            raise ArgumentError(
                f"it is quantised, and no gradient passes its {node.op_type} nodes; give the float "
                "model that it was made from"
            )


def _features(graph: GraphProto) -> str:
    makers = _makers_from_data(graph)
    outputs = [each for each in graph.output if each.name in makers]
    if not outputs:
        raise ArgumentError("none of its outputs is computed from its inputs")
    is_pyramid = all(len(each.type.tensor_type.shape.dim) == 4 for each in outputs)
    features = name = outputs[-1 if is_pyramid else 0].name
    while node := makers.get(name):
        data = [each for each in node.input if each in makers]
        has_one_source = len(data) == 1
        if node.op_type in _LAYERS and has_one_source and data[0] == node.input[0]:
            return str(data[0])
        if node.op_type in (*_VERDICTS, *_MOVES) and node.input[0] in makers:
            name = node.input[0]
            features = name if node.op_type in _VERDICTS else features
        elif node.op_type == "Add" and has_one_source:  # a bias
            name = data[0]
        else:
            break
    return str(features)


def _makers_from_data(graph: GraphProto) -> dict[str, NodeProto]:
    """The node that makes each tensor which depends on the inputs."""
    inputs = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    makers: dict[str, NodeProto] = {}
    for node in graph.node:
        has_subgraph = any(each.g.node for each in node.attribute)
        if has_subgraph or any(name in inputs or name in makers for name in node.input):
            makers |= dict.fromkeys(filter(None, node.output), node)
    return makers


def _cut_at(graph: GraphProto, name: str) -> None:
    last = next(at for at, node in enumerate(graph.node) if name in node.output)
    del graph.node[last + 1 :]
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    stored = {each.name for each in graph.initializer}
    for each in graph.input:
        sizes = each.type.tensor_type.shape.dim
        if each.name not in stored and sizes and sizes[0].dim_value > 1:
            sizes[0].dim_value = 1  # a model for one sample takes any batch
            if (node := graph.node[-1]).op_type == "Reshape":  # whose shape names the batch
                node.CopyFrom(helper.make_node("Flatten", node.input[:1], node.output, node.name))
