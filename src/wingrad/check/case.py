"""A test case: a graph, its inputs and the way in which it is run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper, numpy_helper

from wingrad.core.op import Array
from wingrad.text import printable

_OLDEST_IR = 4  # from which on an initialiser need not be an input
_MOST_NUMBERS = 8  # of an array that is written out


@dataclass(frozen=True, eq=False)
class Case:
    nodes: Sequence[NodeProto]  # each after those that feed it
    feeds: Mapping[str, Array]
    constants: Mapping[str, Array]
    outputs: Sequence[str]
    opsets: Mapping[str, int]  # by domain
    relation: str = "direct"  # a function of `relations`
    has_free_batch: bool = False  # the first size of each feed is declared by name
    answers: Mapping[str, Array] = field(default_factory=dict)  # known without an oracle
    source: ModelProto | None = None  # a user's model, which is run as it was written

    @property
    def operators(self) -> list[str]:
        return [node.op_type for node in self.nodes]

    @property
    def arrays(self) -> dict[str, Array]:
        return {**self.feeds, **self.constants}

    def fingerprint(self) -> int:
        nodes = (node.SerializeToString() for node in self.nodes)
        arrays = ((name, x.dtype, x.shape, hash(x.tobytes())) for name, x in self.arrays.items())
        how = self.relation, self.has_free_batch, self.source is None, len(self.feeds)
        return hash((*nodes, *arrays, *self.outputs, *how))

    def with_arrays(self, arrays: Mapping[str, Array]) -> Case:
        feeds, constants = (
            {name: arrays.get(name, x) for name, x in each.items()}
            for each in (self.feeds, self.constants)
        )
        return self.changed(feeds=feeds, constants=constants)

    def with_node(self, old: NodeProto, new: NodeProto) -> Case:
        return self.changed(nodes=[new if node is old else node for node in self.nodes])

    def changed(self, **changes: Any) -> Case:
        """Another graph or other inputs, without all that the outputs do not need."""
        case = replace(self, answers={}, source=None, **changes)
        nodes, needed = [], set(case.outputs)
        for node in reversed(case.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(reads(node))
        return replace(
            case,
            nodes=nodes[::-1],
            feeds={name: x for name, x in case.feeds.items() if name in needed},
            constants={name: x for name, x in case.constants.items() if name in needed},
        )

    def model(self, results: Mapping[str, Array]) -> ModelProto:
        """`results` give the outputs' types and ranks. Their sizes are left to the runtime."""
        if self.source is not None:
            return self.source
        inputs = [
            _declared(
                name, x, ("batch", *x.shape[1:]) if self.has_free_batch and x.ndim else x.shape
            )
            for name, x in self.feeds.items()
        ]
        outputs = [_declared(n, results[n], [None] * results[n].ndim) for n in self.outputs]
        stored = [numpy_helper.from_array(x, name) for name, x in self.constants.items()]
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        model = helper.make_model(
            helper.make_graph(self.nodes, "case", inputs, outputs, stored),
            opset_imports=opsets,
            ir_version=max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), _OLDEST_IR),
            producer_name="wingrad check",
        )
        helper.set_model_props(model, {"wingrad.format": "1"})
        return model

    def listing(self) -> list[str]:
        lines = [f"opset {self.opsets.get('')}"]
        lines += [f"input {name} = {_array_text(x)}" for name, x in self.feeds.items()]
        lines += [f"constant {name} = {_array_text(x)}" for name, x in self.constants.items()]
        for node in self.nodes:
            settings = [f"{name}={value!s:.60}" for name, value in attributes(node).items()]
            arguments = ", ".join([*(name or "_" for name in node.input), *settings])
            lines.append(f"{', '.join(filter(None, node.output))} = {node.op_type}({arguments})")
        return list(map(printable, lines))


def _declared(name: str, array: Array, shape: Iterable[int | str | None]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def _array_text(array: Array) -> str:
    text = f"{array.dtype}{list(array.shape)}"
    if not 0 < array.size <= _MOST_NUMBERS:
        return text
    return f"{text} {', '.join(map(str, array.flat))}"


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def edited(
    node: NodeProto,
    /,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    **settings: Any,
) -> NodeProto:
    """A copy of a node. A setting of None removes that attribute."""
    names = list(node.input if inputs is None else inputs)
    while names and not names[-1]:
        names.pop()
    copy = helper.make_node(
        node.op_type, names, outputs or node.output, node.name, domain=node.domain, **settings
    )
    copy.attribute.extend(each for each in node.attribute if each.name not in settings)
    copy.attribute.sort(key=lambda each: each.name)
    return copy


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> Any:
    """None for an operator that is not of the standard."""
    key = node.op_type, opsets.get(node.domain, 1), node.domain
    return defs.get_schema(*key) if defs.has(*key) else None


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs take from the graph around them."""
    names = [name for name in node.input if name]
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*read, *(o.name for o in graph.output)) if name not in own]
    return list(dict.fromkeys(names))


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
