"""One node of a graph in `onnx.reference`, promoted to float64."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from wingrad.check.case import attributes, edited, is_float, reads
from wingrad.check.corrections import CORRECTIONS

_NARROW_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_SOFTMAXES = frozenset({"Softmax", "LogSoftmax", "Hardmax"})


def promoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(promoted, value))
    value = np.asarray(value) if isinstance(value, np.generic) else value
    return value.astype(np.float64, copy=False) if is_float(value) else value


class Reference:
    """Takes values by name, and returns those of the node's outputs."""

    def __init__(self, node: NodeProto, opsets: Mapping[str, int], promotes: bool = True) -> None:
        self.node, self.reads, opset = node, reads(node), opsets.get("", 1)
        self.outputs = [name for name in node.output if name]
        own = NodeProto()
        own.CopyFrom(node)
        if promotes:
            _promote_subgraphs(own)
        if node.op_type == "Cast" and attributes(node)["to"] == TensorProto.FLOAT:
            own = edited(node, to=TensorProto.DOUBLE)
        if node.op_type == "GroupNormalization" and opset >= 21 and promotes:
            own = edited(node, stash_type=TensorProto.DOUBLE)
        self._rows = None
        if node.op_type in _SOFTMAXES and opset < 13:  # these flatten their input into a matrix
            self._rows = attributes(node).get("axis", 1)
            own, opset = helper.make_node(node.op_type, node.input, node.output, axis=1), 13
        if node.op_type == "BatchNormalization" and len(self.outputs) == 1:
            epsilon = attributes(node).get("epsilon")  # before 14, the reference always trains
            own = helper.make_node(node.op_type, node.input, node.output, epsilon=epsilon)
            opset = max(opset, 14)
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            opset = max(opset, 19)  # the reference has no older ones, which mean the same
        if node.op_type == "Resize" and opset == 10:
            how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            own, opset = edited(node, inputs=[node.input[0], "", node.input[1]], **how), 13
        ports = (
            list(map(helper.make_empty_tensor_value_info, names))
            for names in (self.reads, self.outputs)
        )
        self._graph = helper.make_graph([own], "node", *ports)
        self._opsets = {**opsets, "": opset}
        self._evaluator: Any = None

    def __call__(self, values: Mapping[str, Any]) -> list[Any]:
        given = {name: values[name] for name in self.reads}
        if self._rows is None:
            return self._run(given)
        (x,) = given.values()
        matrix = x.reshape(math.prod(x.shape[: self._rows]), math.prod(x.shape[self._rows :]))
        return [self._run(dict.fromkeys(given, matrix))[0].reshape(x.shape)]

    def as_written(self) -> Reference:
        """With the types that the node's subgraphs have."""
        return Reference(self.node, self._opsets, promotes=False)

    def _run(self, given: dict[str, Any]) -> list[Any]:
        if self._evaluator is None:
            # An operator that ONNX defines as a function is expanded for the types of its inputs.
            for port in self._graph.input:
                if isinstance(x := given[port.name], np.ndarray):
                    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
                    port.type.CopyFrom(helper.make_tensor_type_proto(kind, [None] * x.ndim))
            self._evaluator = ReferenceEvaluator(
                self._graph, opsets=self._opsets, new_ops=CORRECTIONS
            )
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return list(map(promoted, self._evaluator.run(None, given)))


def _promote_subgraphs(node: NodeProto) -> None:
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        tensors = list(graph.initializer)
        for inner in graph.node:
            _promote_subgraphs(inner)
            for each in inner.attribute:
                if each.name in ("to", "dtype") and each.i in _NARROW_FLOATS:
                    each.i = TensorProto.DOUBLE
                elif each.name in ("value_float", "value_floats"):
                    array = np.array(helper.get_attribute_value(each), np.float64)
                    each.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(array)))
                elif each.HasField("t"):
                    tensors.append(each.t)
        for tensor in tensors:
            if tensor.data_type in _NARROW_FLOATS:
                array = promoted(numpy_helper.to_array(tensor))
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
