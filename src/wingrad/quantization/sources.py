"""The float network of an ONNX file or of a module."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from onnx import ModelProto, TensorProto

from wingrad.errors import ArgumentError, WingradError
from wingrad.graph.tracing.arguments import argument_names
from wingrad.onnx.exporting import export
from wingrad.onnx.files import read_model_and_weights
from wingrad.onnx.module import OnnxModule
from wingrad.ops.creation import tensor
from wingrad.quantization.batches import Batch
from wingrad.quantization.network import Network, attribute, every_node

_OPSET_BY_CHANNEL = 13  # the first in which a weight can have a scale for each channel
_HALVES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "QGemm", "QAttention", "Integer", "NBits")


class File(NamedTuple):
    module: OnnxModule
    network: Network | None  # None if the graph cannot take quantised nodes as it is
    size: int  # in bytes, with any external data

    def editable(self, example: Batch) -> Network:
        """A file of an old opset, or in float16, is exported anew."""
        return self.network or exported(self.module, [example])


def read(path: Path) -> File:
    try:
        model, weights = read_model_and_weights(path)
        _require_float(model)
        network = Network(model, str(path.parent), weights)
        arrays = {at: network.constants[x.name] for at, x in enumerate(model.graph.initializer)}
        module = OnnxModule(model, str(path.parent), arrays).eval()
    except WingradError as error:
        raise type(error)(f"cannot quantise {path}: {error}") from None
    tensors = enumerate(model.graph.initializer)
    outside = sum(arrays[at].nbytes for at, tensor in tensors if tensor.data_location)
    return File(module, network if _is_editable(model) else None, path.stat().st_size + outside)


def exported(model: Callable[..., Any], batches: Sequence[Batch], **options: Any) -> Network:
    """The batch is dynamic if the model allows it, and so is each size in which batches differ."""
    first = batches[0].inputs
    names = options.setdefault("input_names", _input_names(model, first))
    # Axes that go together in two inputs take one name, as the model may need them to be equal.
    labels = {(0, *(each.size for each in batches)): "batch"}
    axes: dict[str, dict[int, str]] = {name: {} for name in names}
    for at, name in enumerate(names):
        for axis in range(first[at].ndim):
            sizes = [batch.inputs[at].shape[axis] for batch in batches]
            if len(set(sizes)) > 1:
                axes[name][axis] = labels.setdefault((axis, *sizes), f"{name}_{axis}")
    with TemporaryDirectory() as folder:
        path = Path(folder, "float.onnx")
        if not isinstance(model, OnnxModule):  # which keeps the sizes that it declares
            with suppress(WingradError), warnings.catch_warnings(action="ignore"):
                export(model, tuple(first), path, dynamic_batch=True, dynamic_axes=axes, **options)
        if not path.exists():
            fixed = None if isinstance(model, OnnxModule) else axes
            export(model, tuple(first), path, dynamic_axes=fixed, **options)
        message, weights = read_model_and_weights(path)
    _require_float(message)
    return Network(message, None, weights)


def _input_names(model: Callable[..., Any], inputs: Sequence[Any]) -> list[str]:
    if isinstance(model, OnnxModule):
        return [port.name for port in model.inputs]
    tensors = tuple(map(tensor, inputs))
    known = argument_names(model, tensors, {})
    names = [known.get(id(each), "input") for each in tensors]
    return [name if names.count(name) == 1 else f"{name}_{at}" for at, name in enumerate(names)]


def _require_float(model: ModelProto) -> None:
    for body in (model.graph, *model.functions):
        for node in every_node(body.node):
            if any(word in node.op_type for word in _QUANTIZED):
                raise ArgumentError(
                    f"the model is already quantised, as it has {node.op_type} nodes; run it as "
                    "it is, or quantise the float model that it was made from"
                )


def _is_editable(model: ModelProto) -> bool:
    opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    graph = model.graph
    types = {tensor.data_type for tensor in graph.initializer}
    types |= {each.t.data_type for node in graph.node for each in node.attribute}
    types |= {attribute(node, "to", 0) for node in graph.node if node.op_type == "Cast"}
    is_flat = not model.functions  # the layers may lie in those
    return min(opsets, default=0) >= _OPSET_BY_CHANNEL and types.isdisjoint(_HALVES) and is_flat
