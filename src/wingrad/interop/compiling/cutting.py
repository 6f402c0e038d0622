"""Cutting an ATen graph into Wingrad's segments and the nodes that PyTorch runs between them.

A view belongs to neither. Whoever reads it derives it from its base, so only bases leave a segment.
A base that PyTorch will see is first given the strides that it was traced with. Every view,
`as_strided` and alias of it is then what it would have been without Wingrad.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum
from math import prod
from typing import NamedTuple

import torch
from torch.fx import Node

from wingrad.interop.aten.nodes import arguments_of, base_of, example_of, is_view, tensors_in
from wingrad.interop.aten.registry import LOWERINGS, aten
from wingrad.interop.aten.stand_ins import normalized
from wingrad.interop.aten.symbols import Symbols
from wingrad.interop.tensors import hint, is_served

# A segment holds all its inputs and outputs while it runs. The backward pass is therefore cut into
# about this many, so that gradients can take the place of the activations that it is done with.
_BACKWARD_SEGMENTS = 8
_LEAST_SEGMENT_BYTES = 16 << 20
_PRODUCTS = (aten.convolution_backward.default, aten.mm.default, aten.bmm.default)
_ADDRESSING = (aten.as_strided.default, aten.as_strided_scatter.default)


class Pass(Enum):
    INFERENCE = "inference"
    FORWARD = "forward"
    BACKWARD = "backward"


class Region(NamedTuple):
    """Some nodes of a graph, in an order that can run."""

    kind: Pass
    inputs: Sequence[Node]
    nodes: Sequence[Node]
    outputs: Sequence[Node]
    loose: Set[Node]  # the inputs and the outputs that may lie in memory in any way


class Restride(NamedTuple):
    """A step that gives a loose input the strides that it was traced with."""

    node: Node


def is_size(node: Node, symbols: Symbols) -> bool:
    """Whether it is a number that follows from the inputs' sizes, and so needs no computing."""
    return isinstance(example_of(node), torch.SymInt) and symbols.can_express(example_of(node))


def has_effects(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def why_not_lowered(node: Node) -> str | None:
    """None for a node that the table can be asked for."""
    results = tensors_in(example_of(node))
    operands = [each for value in node.all_input_nodes for each in tensors_in(example_of(value))]
    for tensor in (*operands, *results):
        if not is_served(tensor):
            layout = "" if tensor.layout is torch.strided else f"{tensor.layout} "
            return f"it has a {layout}{tensor.dtype} tensor on {tensor.device}"
    if node.target not in LOWERINGS or not results:
        return "Wingrad lacks it"
    if any(example_of(value) is None for value in node.all_input_nodes):
        return "PyTorch has not traced what it reads"
    if node.target in _ADDRESSING and _counts_from_an_input(node):
        return "it counts from the start of an input's storage"
    return None


def _counts_from_an_input(node: Node) -> bool:
    """Dynamo does not guard where in its storage an input lies."""
    is_input = base_of(node.args[0]).op == "placeholder"
    return is_input and arguments_of(node)["storage_offset"] is not None


def bytes_of(node: Node) -> int:
    tensors = filter(is_served, tensors_in(example_of(node)))
    return sum(prod(map(hint, each.shape)) * each.element_size() for each in tensors)


def _starts_a_layer(node: Node) -> bool:
    """A cut here keeps a product with the ops that follow it, and with its recomputed input."""
    if node.target is normalized:
        relus = [user for user in node.users if user.target is aten.relu.default]
        return any(user.target in _PRODUCTS for relu in relus for user in relu.users)
    relus = [value for value in node.all_input_nodes if value.target is aten.relu.default]
    return node.target in _PRODUCTS and all(relu.args[0].target is not normalized for relu in relus)


@dataclass(eq=False)
class _Part:
    """A segment in the making, and the nodes that PyTorch runs before it."""

    before: list[Node | Restride] = field(default_factory=list)
    nodes: dict[Node, None] = field(default_factory=dict)
    inputs: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, bool] = field(default_factory=dict)  # whether PyTorch sees it
    input_bytes: int = 0


def cut(
    region: Region, symbols: Symbols, refused: Collection[Node]
) -> list[Node | Restride | Region]:
    """The steps: nodes for PyTorch, and regions for Wingrad."""
    cutter = _Cutter(region, symbols, refused)
    for node in region.nodes:
        cutter.place(node)
    for node in region.outputs:
        if node in region.loose and node in cutter.makers:
            cutter.makers[node].outputs.setdefault(node, False)
        else:
            cutter.show_to_pytorch(node)
    steps: list[Node | Restride | Region] = []
    for part in cutter.parts:
        steps += part.before
        if part.outputs:
            loose = {node for node, is_seen in part.outputs.items() if not is_seen}
            loose |= part.inputs.keys()
            steps.append(Region(region.kind, [*part.inputs], [*part.nodes], [*part.outputs], loose))
    return steps


class _Cutter:
    """Nodes keep their order, but PyTorch's wait for the segment only if they have to."""

    def __init__(self, region: Region, symbols: Symbols, refused: Collection[Node]) -> None:
        self._symbols, self._refused = symbols, refused
        self.parts = [_Part(), _Part()]  # the open segment is the last but one
        self.makers: dict[Node, _Part] = {}
        self._views: set[Node] = set()
        # For each value, the part before whose segment PyTorch has it.
        self._turns = dict.fromkeys(region.inputs, 0)
        self._unstrided = {node for node in region.inputs if node in region.loose}
        self._earliest = 0  # after a write, nothing may move before it
        is_backward = region.kind is Pass.BACKWARD and not refused
        self._given = {node: bytes_of(node) for node in region.inputs if is_backward}
        self._most_bytes = max(
            sum(self._given.values()) // _BACKWARD_SEGMENTS, _LEAST_SEGMENT_BYTES
        )

    @property
    def _open(self) -> int:
        return len(self.parts) - 2

    def place(self, node: Node) -> None:
        if is_size(node, self._symbols) or node.target is aten._assert_tensor_metadata.default:
            return
        whole = node.args[0] if node.target is operator.getitem else None
        if whole in self.makers:
            self.makers[node] = self.makers[whole]
            self.makers[whole].nodes[node] = None
        elif whole in self._views:
            self._views.add(node)
        elif node in self._refused or why_not_lowered(node):
            self._leave_to_pytorch(node)
        elif is_view(node):
            self._views.add(node)
        else:
            self._take(node)

    def _leave_to_pytorch(self, node: Node) -> int:
        turn = max([self._earliest, *map(self.show_to_pytorch, node.all_input_nodes)])
        if has_effects(node):
            turn = self._earliest = max(turn, self._open + bool(self.parts[-2].nodes))
        if node.target is not operator.getitem:
            turn = max(turn, self._open)  # no sooner than it must, or its result would be held long
        self.parts[turn].before.append(node)
        self._turns[node] = turn
        return turn

    def show_to_pytorch(self, node: Node) -> int:
        """Make the value ready for PyTorch, and return the first turn in which it is."""
        if node in self.makers:
            self.makers[node].outputs[node] = True
            return self.parts.index(self.makers[node]) + 1
        if node in self._unstrided:
            self._unstrided.remove(node)
            self._turns[node] = max(self._earliest, self._open)
            self.parts[self._turns[node]].before.append(Restride(node))
        return self._turns[node] if node in self._turns else self._leave_to_pytorch_lazily(node)

    def _leave_to_pytorch_lazily(self, node: Node) -> int:
        if node in self._views:
            return self._leave_to_pytorch(node)
        self.parts[0].before.append(node)  # a size
        return self._turns.setdefault(node, 0)

    def _take(self, node: Node) -> None:
        is_full = _starts_a_layer(node) and self.parts[-2].input_bytes > self._most_bytes
        if is_full or max([self._earliest, *map(self._turn_of, node.all_input_nodes)]) > self._open:
            self.parts.append(_Part())
        self.makers[node] = part = self.parts[-2]
        self._include(node, part)

    def _turn_of(self, node: Node) -> int:
        """That of the first segment which could read it."""
        if node in self._views:
            return max(map(self._turn_of, node.all_input_nodes))
        return self._turns.get(node, 0)

    def _include(self, node: Node, part: _Part) -> None:
        for value in node.all_input_nodes:
            if value in part.nodes or value in part.inputs:
                continue
            if is_size(value, self._symbols):
                part.nodes[value] = None
            elif value in self._views:
                self._include(value, part)
            else:
                part.inputs[value] = None
                part.input_bytes += self._given.get(value, 0)
                if value in self.makers:
                    self.makers[value].outputs.setdefault(value, False)
        part.nodes[node] = None
