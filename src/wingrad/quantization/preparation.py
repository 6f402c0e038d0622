"""Rewrites that keep the float model's meaning, and give each layer its weight and its bias."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, ValueInfoProto

from wingrad.core.mode import no_grad
from wingrad.onnx.body import in_order
from wingrad.quantization.layers import layers_of
from wingrad.quantization.network import (
    Interpreter,
    Network,
    attribute,
    names_read,
    operator_of,
)

# What exporters leave between a stored weight and its layer. None gives much more than it takes.
_FOLDED = frozenset(
    """Add Concat Constant Div Identity Mul ReduceL2 Reshape Slice Split Sqrt Squeeze Sub Transpose
    Unsqueeze""".split()  # noqa: SIM905
)


def prepare(network: Network) -> None:
    network.nodes = in_order(network.nodes, lambda node: ([*names_read(node)], node.output))
    for each in (_fold_constants, _put_biases_last, _fold_into_layers):
        network.prune()
        each(network)
    network.prune()


def _fold_constants(network: Network) -> None:
    known, outputs = set(network.constants), {output.name for output in network.outputs}
    folded, rest = list[NodeProto](), list[NodeProto]()
    for node in network.nodes:
        is_constant = operator_of(node) in _FOLDED and known.issuperset(names_read(node))
        if is_constant and outputs.isdisjoint(node.output):
            known.update(node.output)
            folded.append(node)
        else:
            rest.append(node)
    read = dict.fromkeys(name for node in rest for name in names_read(node))
    wanted = [name for name in read if name in known and name not in network.constants]
    part = network.part(folded, [], [ValueInfoProto(name=name) for name in wanted])
    with no_grad():
        for name, result in zip(wanted, Interpreter(part)([]), strict=True):
            network.constants[name] = np.asarray(result.numpy(), order="C")
    network.nodes = rest


def _put_biases_last(network: Network) -> None:
    for node in network.nodes:
        if operator_of(node) in ("Add", "Mul") and node.input[0] in network.constants:
            node.input.reverse()


def _fold_into_layers(network: Network) -> None:
    """A batch norm, or a sum or a product with a number for each channel, after a layer."""
    readers, gone = network.readers(), set[int]()
    for layer in layers_of(network):
        # After a MatMul of three dimensions, a batch norm's axis would not be that of its outputs.
        if layer.node.op_type not in ("Conv", "Gemm"):
            continue
        shape = (1, len(layer.bias), *[1] * (layer.weight.ndim - 2))
        while len(after := readers[layer.output]) == 1 and after[0].input[:1] == [layer.output]:
            node, operator = after[0], operator_of(after[0])
            operands = [network.constants[x] for x in node.input[1:] if x in network.constants]
            if len(operands) < len(node.input) - 1 or any(node.output[1:]):
                break
            if operator == "BatchNormalization" and not attribute(node, "training_mode", 0):
                gain, shift, mean, variance = (each.astype(np.float64) for each in operands)
                factors = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
                layer.scale_outputs(factors.astype(np.float32))
                layer.bias = layer.bias + shift - mean * factors
            elif operator == "Add" and operands[0].shape in (shape, shape[1:]):
                layer.bias = layer.bias + operands[0].ravel()
            elif operator == "Mul" and operands[0].shape in (shape, shape[1:]):
                layer.scale_outputs(operands[0].ravel())
            else:
                break
            layer.node.output[0] = node.output[0]
            gone.add(id(node))
    network.nodes = [node for node in network.nodes if id(node) not in gone]
