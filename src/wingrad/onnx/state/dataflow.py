"""A model as one flat graph, in which a stored tensor can be followed into branches and loops."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wingrad.core.op import Array
from wingrad.onnx.body import Body, ImportedNode
from wingrad.onnx.registry import is_standard

# These give values of their first input. Their other inputs only say which, or in what form.
MOVES = frozenset(
    """Cast CastLike Dropout Expand Flatten Identity Pad Reshape Resize Slice Split Squeeze Tile
    Transpose Unsqueeze""".split()  # noqa: SIM905
)
READ_ONLY_SHAPES = ("Shape", "Size")


@dataclass(eq=False)
class Value:
    is_data: bool = False  # it depends on the values of the model's inputs
    maker: Node | None = None
    readers: list[tuple[Node, int]] = field(default_factory=list)  # with its place among the inputs
    name: str = ""  # of a stored tensor
    array: Array | None = None


@dataclass(eq=False)
class Node:
    """An ONNX operator, a loop's state ("Carry"), a subgraph's result ("Merge") or an "Output"."""

    operator: str
    inputs: Sequence[Value]
    output: Value  # it stands for all of them


class Dataflow:
    """`nodes` are in the order of a run. `stored` is by the id of what holds each tensor."""

    def __init__(self, body: Body) -> None:
        self.nodes: list[Node] = []
        self.stored: dict[int, Value] = {}
        for value in self._body(body, {}, [Value(is_data=True) for _ in body.inputs]):
            self._node("Output", [value])

    def _body(self, body: Body, outer: Mapping[str, Value], given: Sequence[Value]) -> list[Value]:
        values = ChainMap({name: Value() for name in ("", *body.inputs)}, dict(outer))
        values.update(zip(body.inputs, given, strict=False))
        for name, array in body.constants.items():
            values[name] = self.stored.setdefault(id(array), Value(name=name, array=array))
        for step in body.steps:
            inputs = [values.get(name) or Value() for name in step.inputs]
            if (holder := holder_of(step)) is not None:
                value = Value(name=step.outputs[0], array=step.call([])._host_array())
                outputs = [self.stored.setdefault(id(holder), value)]
            elif step.subgraphs:
                seen = {name: values[name] for name in step.reads if name in values}
                outputs = self._subgraphs(step, seen, inputs)
            else:
                outputs = [self._node(step.operator, inputs)] * len(step.outputs)
            values.update(pair for pair in zip(step.outputs, outputs, strict=False) if pair[0])
        return [values.get(name) or Value() for name in body.outputs]

    def _node(self, operator: str, inputs: Sequence[Value]) -> Value:
        sources = () if operator in READ_ONLY_SHAPES else inputs[: 1 if operator in MOVES else None]
        varies = operator == "Carry" or operator.startswith("Random")
        node = Node(operator, inputs, Value(varies or any(x.is_data for x in sources)))
        node.output.maker = node
        for position, value in enumerate(inputs):
            value.readers.append((node, position))
        self.nodes.append(node)
        return node.output

    def _subgraphs(
        self, step: ImportedNode, outer: dict[str, Value], inputs: list[Value]
    ) -> list[Value]:
        body, *others = step.subgraphs.values()
        if others:
            branches = [self._body(each, outer, []) for each in (body, *others)]
            return [self._node("Merge", each) for each in zip(*branches, strict=False)]
        if not is_standard(step):  # a call of one of the model's functions
            return self._body(body, outer, inputs)
        # A Loop's body also takes the turn and the condition, and gives the condition back.
        is_loop = step.operator == "Loop"
        inputs = inputs[-len(body.inputs) :]
        states = len(inputs) - step.attrs.get("num_scan_inputs", 0 if is_loop else len(inputs))
        carried = zip(range(is_loop, states), body.inputs[is_loop:], body.outputs, strict=False)
        for position, taken, returned in carried:
            if _unchanged(body, returned) != taken:
                inputs[position] = self._node("Carry", [inputs[position]])
        return [self._node("Merge", [each]) for each in self._body(body, outer, inputs)[is_loop:]]


def holder_of(step: ImportedNode) -> object:
    """What holds the tensor of a Constant node. All calls of a function share it."""
    is_constant = step.operator == "Constant" and is_standard(step)
    return next(iter(step.attrs.values()), None) if is_constant else None


def _unchanged(body: Body, name: str) -> str:
    """The value that `name` is a copy of."""
    for step in reversed(body.steps):
        if step.operator == "Identity" and name in step.outputs and step.inputs:
            name = step.inputs[0]
    return name
