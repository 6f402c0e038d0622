"""The QDQ form: float operators between DequantizeLinear and QuantizeLinear nodes."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from wingrad.core.op import Array
from wingrad.quantization.layers import Layer
from wingrad.quantization.network import Network
from wingrad.quantization.placement import Kind, Placement
from wingrad.quantization.rounding import Grid, Weights, round_bias


def with_levels(
    network: Network,
    placement: Placement,
    grids: Mapping[str, Grid],
    weights: Mapping[Layer, Weights],
    biases: Mapping[Layer, Array],
) -> Network:
    """A copy of the network that is quantised as `placement` says."""
    writer, grids = _Writer(network), dict(grids)
    for each in placement.carriers:
        if each.kind is Kind.MOVE:
            grids[each.output] = grids[each.inputs[0]]
    clamps = {each.output for each in placement.carriers if each.kind is Kind.CLAMP}
    layers = {layer.product: layer for layer in placement.layers}
    adders = {layer.output: layer for layer in placement.layers if layer.adder}
    entries = dict[str, str]()
    for original in network.nodes:
        node, name = deepcopy(original), original.output[0]
        layer = layers.get(name)
        if layer and layer.is_table:
            writer.look_up(node, layer, weights[layer])
            continue
        if layer:
            grid = grids[layer.input]
            if layer.input not in placement.narrow:
                if layer.input not in entries:
                    entries[layer.input] = writer.round(layer.input, grid)
                node.input[0] = entries[layer.input]
            writer.give_weights(node, layer, grid, weights[layer], biases[layer])
        elif name in adders:
            writer.result.assign(node, 1, biases[adders[name]], f"{adders[name].name}.bias")
        if name in clamps:
            writer.round(node.input[0], grids[name], name)
            continue
        writer.result.nodes.append(node)
        if name in placement.narrow:  # all its readers get the levels, under the name they know
            node.output[0] = writer.result.fresh(f"{name}.exact")
            writer.round(node.output[0], grids[name], name)
    writer.result.prune()
    return writer.result


class _Writer:
    def __init__(self, network: Network) -> None:
        self.result = network.part([], network.inputs, network.outputs)
        self._stored: dict[tuple[Any, ...], str] = {}

    def round(self, source: str, grid: Grid, name: str = "") -> str:
        stem = name or source
        scale = self._store(f"{stem}.scale", np.array(grid.scale, np.float32))
        zero_point = self._store(f"{stem}.zero_point", np.array(grid.zero_point, np.uint8))
        levels = self._add("QuantizeLinear", [source, scale, zero_point], self._new(stem, "levels"))
        output = name or self._new(stem, "rounded")
        return self._add("DequantizeLinear", [levels, scale, zero_point], output)

    def give_weights(
        self, node: NodeProto, layer: Layer, grid: Grid, weights: Weights, bias: Array
    ) -> None:
        node.input[1] = self._dequantized(f"{layer.name}.weight", *weights)
        if layer.takes_bias and not layer.adder:
            scales = weights.scales * np.float32(grid.scale)
            del node.input[2:]
            node.input.append(
                self._dequantized(f"{layer.name}.bias", round_bias(bias, scales), scales, 0)
            )

    def look_up(self, node: NodeProto, layer: Layer, weights: Weights) -> None:
        """The rows are taken first, so that a run does not convert the whole table."""
        node.input[0] = self._store(f"{layer.name}.weight.levels", weights.levels)
        node.output[0] = self._new(layer.product, "levels")
        self.result.nodes.append(node)
        operands = self._operands(f"{layer.name}.weight", weights.scales, weights.levels.dtype)
        self._add("DequantizeLinear", [node.output[0], *operands], layer.product, axis=-1)

    def _dequantized(self, stem: str, levels: Array, scales: Array, axis: int) -> str:
        operands = [self._store(f"{stem}.levels", levels)]
        operands += self._operands(stem, scales, levels.dtype)
        return self._add("DequantizeLinear", operands, self._new(stem, "rounded"), axis=axis)

    def _operands(self, stem: str, scales: Array, dtype: np.dtype[Any]) -> list[str]:
        zeros = self._store(f"{stem}.zero_point", np.zeros(len(scales), dtype))
        return [self._store(f"{stem}.scale", scales), zeros]

    def _store(self, name: str, array: Array) -> str:
        """Equal arrays are stored once: zero points, and the weights that layers share."""
        key = array.dtype, array.shape, hashlib.blake2b(array.data).digest()
        if key not in self._stored:
            self._stored[key] = self.result.store(name, array)
        return self._stored[key]

    def _new(self, stem: str, suffix: str) -> str:
        return self.result.fresh(f"{stem}.{suffix}")

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: int) -> str:
        name = f"{output}/{operator}"
        self.result.nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output
