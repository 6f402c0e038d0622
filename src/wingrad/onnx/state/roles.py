"""What a stored tensor is for, where the file does not say.

The tensor is followed through whatever is computed from stored tensors alone, such as a Cast or a
Transpose, to where it meets the data. In a layer's place for a weight, it is one. Elsewhere the
nodes around it, its values and at last its name decide.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.onnx.registry import IMPORTERS
from wingrad.onnx.state import tables
from wingrad.onnx.state.dataflow import MOVES, READ_ONLY_SHAPES, Dataflow, Node, Value
from wingrad.onnx.state.provenance import Provenance, Role


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The places for weights in the operators that ONNX defines by others, and so have no importer.
_DEFINED_LAYERS = {
    "CausalConvWithState": (1, 2),
    "GroupNormalization": (1, 2),
    "RMSNormalization": (1,),
}
_PRODUCTS = _words("Einsum GroupedMatMul MatMul")
_LOOKUPS = _words("Gather GatherND SequenceAt")
_INTEGER_LAYERS = _words("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
_ELEMENTWISE = _words("Add Div Mul Sub Sum Where")
_JOINS = _words("Attention Concat Gemm")
_STATEFUL = _words("Carry GRU LSTM RNN")
# What goes through one of these, before it meets the data, is a variance, an angle or a test.
_NOT_FOR_WEIGHTS = _words("Cos Equal Greater GreaterOrEqual Less LessOrEqual Reciprocal Sin Sqrt")

_WEIGHT_NAMES = _words("beta bias gamma w weight weights")
_FIXED_NAMES = _words(
    """anchor anchors cos eps epsilon freq freqs grid mask mean means rope sin std stddev stds
    stride strides var variance window"""
)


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
                any(self._is_weight(value.name, array, use) for use in uses)
                and not any(map(self._standardises, uses))  # to be undone at the output, perhaps
                and not tables.hides(array)
                and not tables.is_sinusoid(array)
            )
        return Role.PARAMETER if is_weight else Role.CONSTANT

    def _standardises(self, use: _Use) -> bool:
        return use.other.is_data and use.other not in self._features and _inverts(use)

    def _is_weight(self, name: str, array: Array, use: _Use) -> bool:
        node, word = use.node, _last_word(name)
        if {"Cos", "Sin"} <= _reached(node, MOVES | {"Concat", "Mul"}):
            return False  # frequencies
        if tables.is_uniform(array) and self._provenance.is_filler(name):
            return False
        if _takes_weight(node, use.position) and not use.is_indirect:
            if node.operator in _LOOKUPS and array.ndim < 2:
                return word in _WEIGHT_NAMES
            is_kernel = node.operator.startswith("Conv") and tables.is_designed_kernel(array)
            return word in _WEIGHT_NAMES or not (is_kernel or tables.is_filter_bank(array))
        if not node.output.is_data or word in _FIXED_NAMES:
            return False
        if node.operator in _STATEFUL:
            return not use.is_indirect and not tables.is_uniform(array) and self._is_free(array)
        if node.operator not in _ELEMENTWISE | _JOINS:
            return False
        if use.is_indirect or _inverts(use):
            return word in _WEIGHT_NAMES and array.size > 1
        return self._is_gain_or_offset(name, array, use)

    def _is_gain_or_offset(self, name: str, array: Array, use: _Use) -> bool:
        node, source = use.node, _unmoved(use.other).maker
        adds, word = node.operator != "Mul", _last_word(name)
        if source and source.operator == "DynamicQuantizeLinear":
            return False  # a quantisation scale
        if node.operator == "Add" and source and _is_layer(source) and tables.is_vector(array):
            if array.size > 1 or _has_one_output(source):
                return True  # the layer's bias
        elif not adds and source and _normalises(source) and array.size > 1:
            return not tables.is_switch(array)  # the normalisation's gain
        is_score = node.operator == "Attention" and use.position == 3
        is_score |= "Softmax" in _reached(
            node, MOVES | _ELEMENTWISE | (set() if adds else _PRODUCTS)
        )
        if is_score and adds and array.ndim > 2 and array.shape[-3] > 1 and not array.any():
            return True  # a bias for each head, not yet trained
        if tables.is_switch(array) or (is_score and adds and tables.is_penalty(array)):
            return False  # a mask
        if word in _WEIGHT_NAMES and (array.size > 1 or word != "beta"):
            return True
        if tables.is_uniform(array) and (is_score or (adds and "Sqrt" in _reached(node, MOVES))):
            return False  # the scale of an attention, or an epsilon
        if use.other not in self._features and node.operator not in _JOINS:
            is_centred = source is not None and source.operator == "Sub"
            is_colour = array.size == 3 and array.ndim >= 3
            prepares = is_centred or is_colour or node.output in self._before_layers
            if prepares and tables.is_vector(array):
                return False  # the input's normalisation
        if array.size == 1:
            return node.operator in ("Add", "Mul") and self._provenance.is_member(name)
        return self._is_free(array)

    @staticmethod
    def _is_free(array: Array) -> bool:
        return not (tables.is_grid(array) or tables.is_switch(array))


def _uses(value: Value) -> Iterator[_Use]:
    """Each node that reads `value`, or anything computed from it without the data."""
    pending, seen = [(value, False)], set[tuple[Value, bool]]()
    while pending:
        value, is_indirect = pending.pop()
        for node, position in value.readers:
            if node.operator in READ_ONLY_SHAPES or (node.operator == "CastLike" and position):
                continue
            yield (use := _Use(node, position, is_indirect))
            after = node.output, is_indirect or _inverts(use) or node.operator in _NOT_FOR_WEIGHTS
            if not node.output.is_data and after not in seen:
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


def _last_word(name: str) -> str:
    words = [each for each in re.findall("[a-z]+", name.lower()) if each not in ("cache", "cached")]
    return words[-1] if words else ""
