"""What a stored tensor is for, where the file does not say.

The tensor is followed through whatever is computed from stored tensors alone, such as a Cast or a
Transpose, to where it meets the data. There it is a weight, unless the nodes around it, its values
or its name show it to be something else.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.onnx.registry import IMPORTERS, microsoft
from wingrad.onnx.state import names, tables
from wingrad.onnx.state.dataflow import MOVES, READ_ONLY_SHAPES, Dataflow, Node, Value
from wingrad.onnx.state.provenance import Provenance, Role
from wingrad.onnx.state.statistics import find_statistics


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The places for weights in the operators that ONNX defines by others, and so have no importer.
_DEFINED_LAYERS = {"CausalConvWithState": (1, 2)}
_PRODUCTS = _words("Einsum GroupedMatMul MatMul") | microsoft("FusedMatMul TransposeMatMul")
_LOOKUPS = _words("Gather GatherND SequenceAt")
_INTEGER_LAYERS = _words("ConvInteger MatMulInteger QLinearConv QLinearMatMul") | microsoft(
    "DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits QGemm QLinearConv"
)
_ELEMENTWISE = _words("Add Div Mul Sub Sum Where")
_JOINS = _words("Attention Concat Gemm")
_ARITHMETIC = _ELEMENTWISE | _JOINS | _words("Max Mean Min Pow")
_STATEFUL = _words("Carry GRU LSTM RNN")
_COMPARISONS = _words("Equal Greater GreaterOrEqual Less LessOrEqual")  # no gradient passes them
# What reaches a layer's weight through one of these only adjusts it, like an epsilon.
_ADJUSTMENTS = _words("Cos Reciprocal Sin Sqrt")


class _Use(NamedTuple):
    node: Node
    position: int
    is_indirect: bool  # on the way, the tensor was divided by, subtracted, or the like

    @property
    def other(self) -> Value:
        """The data that the tensor meets."""
        return next((x for x in self.node.inputs if x.is_data), Value())


class Roles:
    def __init__(self, flow: Dataflow, provenance: Provenance) -> None:
        self._provenance = provenance
        self._features: set[Value] = set()  # data that a layer or a normalisation has worked on
        self._before_layers: set[Value] = set()
        for node in flow.nodes:
            is_derived = node.operator == "Carry" or not self._features.isdisjoint(node.inputs)
            if node.output.is_data and (is_derived or _is_layer(node) or _normalises(node)):
                self._features.add(node.output)
        for node in reversed(flow.nodes):
            if _is_layer(node) or node.output in self._before_layers:
                self._before_layers.update(node.inputs)
        self._statistics = find_statistics(flow, self._features, provenance)

    def of(self, value: Value, array: Array) -> Role:
        stated = self._provenance.stated(value.name)
        if stated is Role.CONSTANT or not value.readers:
            return Role.CONSTANT
        if array.dtype.kind != "f":
            return stated if stated and self._provenance.is_own else Role.CONSTANT
        uses = list(_uses(value))
        if not array.size or any(map(_is_setting, uses)):
            return Role.CONSTANT
        if stated:
            return stated
        if any(use.node.operator == "BatchNormalization" and use.position > 2 for use in uses):
            return Role.BUFFER
        with np.errstate(all="ignore"):
            is_weight = (
                value not in self._statistics
                and any(self._is_weight(value.name, array, use) for use in uses)
                and not _is_angles(value.name, array, uses)
                and not tables.hides(array)
                and not tables.is_sinusoid(array)
            )
        return Role.PARAMETER if is_weight else Role.CONSTANT

    def _is_weight(self, name: str, array: Array, use: _Use) -> bool:
        node = use.node
        if tables.is_uniform(array) and self._provenance.is_filler(name):
            return False
        if _takes_weight(node, use.position):
            return not use.is_indirect and (names.is_weight(name) or _suits_layer(array, node))
        if names.is_table(name):
            return False
        if not node.output.is_data:  # an output that is the same for all inputs, as a policy's std
            is_output = node.operator == "Output" and bool(self._features)
            return is_output and self._is_free(name, array)
        if node.operator in _STATEFUL:
            return not tables.is_uniform(array) and self._is_free(name, array)
        return node.operator in _ARITHMETIC and self._is_operand_learned(name, array, use)

    def _is_operand_learned(self, name: str, array: Array, use: _Use) -> bool:
        node, source = use.node, _unmoved(use.other).maker
        adds = node.operator not in ("Div", "Mul")
        if source and source.operator == "DynamicQuantizeLinear":
            return False  # a quantisation scale
        if adds and source and _is_layer(source) and tables.is_vector(array):
            is_one_bias = node.operator == "Add" and _has_one_output(source)
            if node.operator in ("Add", "Sub") and (array.size > 1 or is_one_bias):
                return True  # the layer's bias
        elif node.operator == "Mul" and source and _normalises(source) and array.size > 1:
            return not tables.is_switch(array)  # the normalisation's gain
        is_score = node.operator == "Attention" and use.position == 3
        is_score |= "Softmax" in _reached(
            node, MOVES | _ELEMENTWISE | (set() if adds else _PRODUCTS)
        )
        if is_score and adds and array.ndim > 2 and array.shape[-3] > 1 and not array.any():
            return True  # a bias for each head, not yet trained
        if tables.is_switch(array) or (is_score and adds and tables.is_penalty(array)):
            return False  # a mask
        if names.is_weight(name) and (array.size > 1 or "beta" not in names.words(name)):
            return True
        if tables.is_uniform(array) and (is_score or (adds and "Sqrt" in _reached(node, MOVES))):
            return False  # the scale of an attention, or an epsilon
        if use.other not in self._features and node.operator not in _JOINS:
            is_centred = source is not None and source.operator == "Sub"
            is_colour = array.size == 3 and array.ndim >= 3
            prepares = is_centred or is_colour or node.output in self._before_layers
            if prepares and tables.is_vector(array) and not _inverts(use):
                return False  # the input's normalisation
        is_filling = array.size == 1 and node.operator in _JOINS | {"Max", "Min", "Where"}
        return not is_filling and self._is_free(name, array)

    def _is_free(self, name: str, array: Array) -> bool:
        """Whether it could have been learned, and is no number from a formula or from the code."""
        if array.size == 1:
            return self._provenance.is_member(name)
        return not (tables.is_grid(array) or tables.is_switch(array))


def _suits_layer(array: Array, layer: Node) -> bool:
    if layer.operator in _LOOKUPS and array.ndim < 2:
        is_table = tables.is_schedule(array) or tables.is_grid(array) or tables.is_switch(array)
        return array.size > 1 and not is_table
    is_kernel = "Conv" in layer.operator and tables.is_designed_kernel(array)
    return not (is_kernel or tables.is_filter_bank(array))


def _is_angles(name: str, array: Array, uses: list[_Use]) -> bool:
    """A layer's output may be an angle too, so the values must also be those of a formula."""
    if names.is_weight(name) or not tables.is_angles(array):
        return False
    return any(
        {"Cos", "Sin"} & {use.node.operator, *_reached(use.node, MOVES | {"Concat", "Mul"})}
        for use in uses
    )


def _uses(value: Value) -> Iterator[_Use]:
    """Each node that reads `value`, or anything computed from it without the data."""
    pending, seen = [(value, False)], set[tuple[Value, bool]]()
    while pending:
        value, is_indirect = pending.pop()
        for node, position in value.readers:
            if node.operator in READ_ONLY_SHAPES or (node.operator == "CastLike" and position):
                continue
            yield (use := _Use(node, position, is_indirect))
            after = node.output, is_indirect or _inverts(use) or node.operator in _ADJUSTMENTS
            if not (node.output.is_data or node.operator in _COMPARISONS or after in seen):
                seen.add(after)
                pending.append(after)


def _inverts(use: _Use) -> bool:
    return use.node.operator in ("Div", "Sub") and use.position == 1


def _is_setting(use: _Use) -> bool:
    importer = IMPORTERS.get(use.node.operator)
    return importer is not None and use.position in importer.settings


def _takes_weight(node: Node, position: int) -> bool:
    if node.operator in _PRODUCTS or (node.operator == "Gemm" and not position):
        return node.output.is_data or position > 0
    if node.operator in _LOOKUPS:
        return node.output.is_data and not position
    importer = IMPORTERS.get(node.operator)
    return position in (importer.weights if importer else _DEFINED_LAYERS.get(node.operator, ()))


def _is_layer(node: Node) -> bool:
    return node.operator in _INTEGER_LAYERS or any(
        not value.is_data and _takes_weight(node, position)
        for position, value in enumerate(node.inputs)
    )


def _normalises(node: Node) -> bool:
    """A norm that is spelt out ends by scaling the data with a statistic of the data."""
    is_scaling = node.operator in ("Div", "Mul") and all(value.is_data for value in node.inputs)
    return is_scaling or node.operator.endswith("Normalization")


def _has_one_output(layer: Node) -> bool:
    weights = (_unmoved(value).array for value in layer.inputs[:2] if not value.is_data)
    return any(
        each is not None and (len(each) == 1 if each.ndim > 2 else tables.is_vector(each))
        for each in weights
    )


def _unmoved(value: Value) -> Value:
    while value.maker and value.maker.operator in MOVES and value.maker.inputs:
        value = value.maker.inputs[0]
    return value


def _reached(node: Node, through: frozenset[str], depth: int = 8) -> set[str]:
    """The operators that read the node's result, soon after it and with no layer between."""
    found, front = set[str](), {node}
    for _ in range(depth):
        readers = {reader for each in front for reader, _ in each.output.readers}
        found.update(reader.operator for reader in readers)
        front = {each for each in readers if each.operator in through and not _is_layer(each)}
    return found
