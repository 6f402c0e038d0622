"""From a segment's ATen nodes to a program."""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx import Node

from wingrad.core.collector import without_collections
from wingrad.core.dim import Assumptions, Sizes
from wingrad.core.dtype import float32
from wingrad.core.mode import Recorder, grad_mode, recording
from wingrad.core.op import Op
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import GraphError, WingradError
from wingrad.graph.ir import Constant, Input, Operation, Origin, Value, ancestors
from wingrad.graph.ir import Node as ProgramNode
from wingrad.graph.program import Program
from wingrad.interop.aten.nodes import agrees, example_of, lower, tensors_in
from wingrad.interop.aten.registry import aten, decline
from wingrad.interop.aten.symbols import Symbols
from wingrad.interop.compiling.cutting import Region, is_size
from wingrad.interop.tensors import dense_order, dtype_of
from wingrad.ops.generator import STATE, default_generator

_ARITHMETIC = (aten.add, aten.sub, aten.mul, aten.div)


class RefusedNodesError(Exception):
    def __init__(self, reasons: dict[Node, str]) -> None:
        self.reasons = reasons


class Translation(NamedTuple):
    program: Program  # takes the region's tensors and operands, and then any key to draw from
    is_random: bool
    assumptions: Assumptions
    particular: set[Node]  # the nodes that hold only for certain sizes or numbers


class _Recorder(Recorder):
    def __init__(self) -> None:
        self.name, self._count = "", 0
        self.key = self.input("key", STATE, is_stable=False)
        self.first_key: Value = self.key._data

    def _add(self, node: ProgramNode) -> list[Tensor]:
        for value in node.outputs:
            value.owner = self
        return [wrap(value, value.spec) for value in node.outputs]

    def _origin(self) -> Origin:
        self._count += 1
        return Origin(f"{self.name}/{self._count}")

    def input(self, name: str, spec: Spec, is_stable: bool) -> Tensor:
        kind = "parameter" if is_stable else "argument"
        return self._add(Input(Origin(name), spec, kind, is_stable))[0]

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        return self._add(Operation(self._origin(), op, [each._data for each in inputs], attrs))

    def constant(self, tensor: Tensor) -> Tensor:
        return self._add(Constant(self._origin(), tensor._data))[0]

    def twin(self, tensor: Tensor) -> Tensor:
        if tensor is default_generator._state:
            return self.key
        return tensor if isinstance(tensor._data, Value) else self.constant(tensor)

    def reopened(self, value: Value) -> Recorder:
        return self

    def read(self, value: Value) -> NoReturn:
        raise GraphError(f"{value.name} has no values until the graph runs")


@without_collections()
def translate(
    region: Region, symbols: Symbols, inputs: Sequence[Any], sizes: Sizes, weights: Container[int]
) -> Translation:
    """For a call with these inputs, of which those at the positions `weights` seldom change."""
    recorder, assumptions = _Recorder(), Assumptions(Sizes(sizes))
    values, outputs = dict[Node, Any](), {*region.outputs}
    refused, particular = dict[Node, str](), set[Node]()

    def stand_in(example: Any, name: str, is_stable: bool = False) -> Any:
        if isinstance(example, list | tuple):
            return [stand_in(each, name) for each in example]
        if not isinstance(example, torch.Tensor):
            return symbols.dim_of(example)
        spec = Spec(tuple(map(symbols.dim_of, example.shape)), dtype_of(example.dtype))
        return recorder.input(name, spec, is_stable)

    def number_of(size: Any) -> int:
        return assumptions.example.of(symbols.dim_of(size))  # type: ignore[no-any-return]

    for position, (node, given) in enumerate(zip(region.inputs, inputs, strict=True)):
        if is_particular(node):
            values[node] = given
            particular.update(node.users)
        elif is_operand(node):
            values[node] = recorder.input(node.name, Spec((), float32), is_stable=False)
        else:
            values[node] = stand_in(example_of(node), node.name, position in weights)
    fed = [each._data for each in values.values() if isinstance(each, Tensor)]
    with recording(recorder), grad_mode(False), assumptions:
        for node in region.nodes:
            recorder.name, example, questions = node.name, example_of(node), len(assumptions.guards)
            try:
                if is_size(node, symbols):
                    values[node] = symbols.dim_of(example)
                    continue
                values[node] = lower(node, values.__getitem__)
                if not agrees(values[node], example, number_of):
                    decline("a result of another shape or dtype")
                if node in outputs and not all(map(symbols.can_express, example.stride())):
                    decline("a result whose strides depend on data")
                if node in outputs and node not in region.loose and dense_order(example) is None:
                    decline("a result with gaps in memory")
            except Exception as error:  # whatever a lowering has not foreseen, PyTorch can run
                refused[_whole(node)] = reason_of(error)
                try:
                    values[node] = stand_in(example, node.name)
                except WingradError:
                    break  # what follows is tried in the next segment
            if len(assumptions.guards) > questions:
                particular.add(node)
    if refused:
        raise RefusedNodesError(refused)
    results = [values[node]._data for node in region.outputs]
    nodes = ancestors(results)
    is_random = recorder.first_key.node in nodes
    fed += [recorder.first_key] * is_random
    nodes = [*(value.node for value in fed), *(n for n in nodes if not isinstance(n, Input))]
    return Translation(
        Program(fed, nodes, results), is_random, assumptions, {*map(_whole, particular)}
    )


def reason_of(error: Exception) -> str:
    return str(error) if isinstance(error, WingradError) else f"{type(error).__name__}: {error}"


def is_operand(node: Node) -> bool:
    """Whether it is a float, such as `1 / length`, that a program can take as a tensor."""
    users = [user for user in node.users if tensors_in(example_of(user))]
    return isinstance(example_of(node), torch.SymFloat) and all(
        getattr(user.target, "overloadpacket", None) in _ARITHMETIC
        and node not in (*user.args[2:], *user.kwargs.values())
        and example_of(user).dtype is torch.float32
        for user in users
    )


def is_particular(node: Node) -> bool:
    """Whether it is an input that a program takes as a constant, such as any other float."""
    return not (isinstance(example_of(node), torch.Tensor | torch.SymInt) or is_operand(node))


def _whole(node: Node) -> Node:
    """A part of a result goes where the rest does."""
    return _whole(node.args[0]) if node.target is operator.getitem else node
