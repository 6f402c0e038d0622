"""The nodes whose weights can be 8-bit: convolutions, linear layers and embedding tables."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from wingrad.core.op import Array
from wingrad.quantization.network import Network, attribute, operator_of

OPERATORS = ("Conv", "Gather", "Gemm", "MatMul")
_SMALLEST_TABLE = 4096  # a smaller one saves nothing, and may hold positions or other exact numbers


@dataclass(eq=False)
class Layer:
    network: Network
    node: NodeProto
    adder: NodeProto | None = None  # the Add of a MatMul's bias, which is its second input

    @property
    def name(self) -> str:
        return str(self.node.name or self.product).strip("/")

    @property
    def is_conv(self) -> bool:
        return bool(self.node.op_type == "Conv")

    @property
    def is_table(self) -> bool:
        return bool(self.node.op_type == "Gather")

    @property
    def input(self) -> str:
        """Empty for a table, whose indices are not quantised."""
        return "" if self.is_table else str(self.node.input[0])

    @property
    def product(self) -> str:
        return str(self.node.output[0])

    @property
    def output(self) -> str:
        return str((self.adder or self.node).output[0])

    @property
    def channel_axis(self) -> int:
        """Of the input and of the output."""
        return 1 if self.is_conv else -1

    @property
    def weight_position(self) -> int:
        return 0 if self.is_table else 1

    @property
    def weight_name(self) -> str:
        return str(self.node.input[self.weight_position])

    @property
    def weight(self) -> Array:
        return self.network.constants[self.weight_name]

    @property
    def output_axis(self) -> int:
        """Of the weight."""
        return 0 if self.is_conv or attribute(self.node, "transB", 0) else 1

    @property
    def filters(self) -> Array:
        """The weight as (groups, outputs of a group, inputs of a group, taps)."""
        weight = self.weight.T if self.output_axis else self.weight
        groups = attribute(self.node, "group", 1)
        return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)

    @filters.setter
    def filters(self, filters: Array) -> None:
        weight = self.as_weight(filters).astype(np.float32, order="C")
        self.network.assign(self.node, self.weight_position, weight, f"{self.name}.weight")

    def as_weight(self, filters: Array) -> Array:
        shape = self.weight.shape
        return filters.reshape(shape[::-1]).T if self.output_axis else filters.reshape(shape)

    @property
    def takes_bias(self) -> bool:
        return self.adder is not None or self.node.op_type in ("Conv", "Gemm")

    @property
    def bias(self) -> Array:
        stored = self.network.constant(*self._bias_place)
        return np.zeros(self.weight.shape[self.output_axis], "f") if stored is None else stored

    @bias.setter
    def bias(self, bias: Array) -> None:
        if self.takes_bias:
            self.network.assign(*self._bias_place, bias.astype(np.float32), f"{self.name}.bias")

    @property
    def _bias_place(self) -> tuple[NodeProto, int]:
        return (self.adder, 1) if self.adder else (self.node, 2)

    def scale_outputs(self, factors: Array) -> None:
        filters = self.filters
        self.filters = filters * factors.reshape(*filters.shape[:2], 1, 1)
        self.bias = self.bias * factors

    def scale_inputs(self, factors: Array) -> None:
        filters = self.filters
        self.filters = filters * factors.reshape(len(filters), 1, -1, 1)


def layers_of(network: Network) -> list[Layer]:
    readers, layers = network.readers(), []
    for node in network.nodes:
        if _is_layer(layer := Layer(network, node)):
            adder, *others = readers[layer.product]
            if node.op_type == "MatMul" and operator_of(adder) == "Add" and not others:
                bias = network.constant(adder, 1)
                if bias is not None and bias.shape == layer.weight.shape[1:]:
                    layer.adder = adder
            layers.append(layer)
    return layers


def _is_layer(layer: Layer) -> bool:
    network, node, operator = layer.network, layer.node, operator_of(layer.node)
    if operator not in OPERATORS:
        return False
    weight = network.constant(node, layer.weight_position)
    if weight is None or network.constant(node, 1 - layer.weight_position) is not None:
        return False
    if weight.dtype != np.float32 or not weight.size or not np.isfinite(weight).all():
        return False
    if operator != "Conv" and weight.ndim != 2:
        return False
    if operator == "Gather":
        return weight.size >= _SMALLEST_TABLE and attribute(node, "axis", 0) == 0
    if any(node.input[2:]):
        bias = network.constant(node, 2)
        if bias is None or bias.shape != (weight.shape[layer.output_axis],):
            return False
    is_scaled = attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1
    return not (is_scaled or attribute(node, "transA", 0))
