"""An ONNX model in a form that is easy to edit, and to run one node at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from typing import Any

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from wingrad.core.device import CPU
from wingrad.core.mode import no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.onnx.body import ImportedNode
from wingrad.onnx.module import OnnxModule
from wingrad.onnx.signature import Port
from wingrad.onnx.tensors import to_array
from wingrad.onnx.translation import Translator
from wingrad.quantization.batches import Batch

# Takes a step, its inputs and its first result, and returns what is to stand for that result.
Observer = Callable[[ImportedNode, list[Any], Tensor], Tensor]


class Network:
    """The nodes of the main graph in order, and its initialisers as arrays that never change."""

    def __init__(
        self, model: ModelProto, folder: str | None = None, weights: Mapping[int, Array] = {}
    ) -> None:
        graph = model.graph
        self.constants = {
            tensor.name: weights[at] if at in weights else to_array(tensor, folder)
            for at, tensor in enumerate(graph.initializer)
        }
        self.constants |= {x.values.name: to_array(x, folder) for x in graph.sparse_initializer}
        self.nodes: list[NodeProto] = deepcopy(list(graph.node))
        self.inputs = [deepcopy(x) for x in graph.input if x.name not in self.constants]
        self.outputs = deepcopy(list(graph.output))
        self._header = ModelProto(
            ir_version=max(model.ir_version, 7),  # that of opset 13
            opset_import=model.opset_import,
            functions=model.functions,
            metadata_props=model.metadata_props,
            doc_string=model.doc_string,
        )
        self._names = {*self.constants, *_names_in(graph)}

    def copy(self) -> Network:
        return self.part(deepcopy(self.nodes), self.inputs, self.outputs)

    def part(
        self, nodes: list[NodeProto], inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> Network:
        """Another graph, which may read the same constants."""
        other = copy(self)
        other.nodes, other.inputs, other.outputs = nodes, inputs, outputs
        other.constants, other._names = dict(self.constants), set(self._names)
        return other

    @property
    def ports(self) -> list[Port]:
        return list(map(Port.of, self.inputs))

    def fresh(self, name: str) -> str:
        """A name like `name` that no tensor has."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def store(self, name: str, array: Array) -> str:
        self.constants[name := self.fresh(name)] = array
        return name

    def assign(self, node: NodeProto, position: int, array: Array, name: str) -> None:
        """Give the node a constant of its own, as others may read the one that it has."""
        node.input.extend([""] * (position + 1 - len(node.input)))
        node.input[position] = self.store(name, array)

    def constant(self, node: NodeProto, position: int) -> Array | None:
        return self.constants.get(node.input[position]) if position < len(node.input) else None

    def readers(self) -> defaultdict[str, list[NodeProto]]:
        """The nodes that read each tensor. An output is read by a node of no operator."""
        found = defaultdict[str, list[NodeProto]](list)
        for node in self.nodes:
            for name in dict.fromkeys(names_read(node)):
                found[name].append(node)
        for output in self.outputs:
            found[output.name].append(NodeProto())
        return found

    def prune(self) -> None:
        needed, kept = {output.name for output in self.outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(names_read(node))
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: x for name, x in self.constants.items() if name in needed}

    def proto(self) -> ModelProto:
        model = self._without_constants()
        for name, array in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model

    def unpacked(self) -> tuple[ModelProto, dict[int, Array]]:
        """As the loader takes them: the initialisers have no data, so none is copied."""
        model = self._without_constants()
        for name, array in self.constants.items():
            element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            empty = TensorProto(name=name, dims=array.shape, data_type=element_type)
            model.graph.initializer.append(empty)
        return model, dict(enumerate(self.constants.values()))

    def module(self) -> OnnxModule:
        model, weights = self.unpacked()
        return OnnxModule(model, None, weights).eval()

    def _without_constants(self) -> ModelProto:
        model = deepcopy(self._header)
        model.graph.CopyFrom(helper.make_graph(self.nodes, "model", self.inputs, self.outputs))
        return model


class Interpreter:
    """Runs a network eagerly. A tensor lives only until its last reader has run."""

    def __init__(self, network: Network) -> None:
        model, weights = network.unpacked()
        self.ports, self.body = network.ports, Translator(model).model(model, weights)

    def __call__(self, inputs: Sequence[Any], observe: Observer | None = None) -> list[Any]:
        pairs = zip(self.ports, inputs, strict=True)
        values = self.body.start({}, *(port.take(x, CPU) for port, x in pairs))
        for step in self.body.steps:
            operands = [values.get(name) for name in step.inputs]
            step.run(values)
            if observe and isinstance(result := values.get(step.outputs[0]), Tensor):
                values[step.outputs[0]] = observe(step, operands, result)
        return [values[name] for name in self.body.outputs]


def watch(network: Network, batches: Iterable[Batch], *observers: Observer) -> None:
    """One pass over the batches, for observers that change nothing."""

    def observe(step: ImportedNode, inputs: list[Any], result: Tensor) -> Tensor:
        for each in observers:
            each(step, inputs, result)
        return result

    run = Interpreter(network)
    with no_grad():
        for batch in batches:
            run(batch.inputs, observe)


def operator_of(node: NodeProto) -> str:
    """Another domain may have an operator of a standard one's name."""
    return str(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


def names_read(node: NodeProto) -> Iterator[str]:
    """With those that its branches or its loop's body read."""
    yield from filter(None, node.input)
    for each in node.attribute:
        yield from (output.name for output in each.g.output)
        for inner in each.g.node:
            yield from names_read(inner)


def every_node(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for each in node.attribute:
            yield from every_node(each.g.node)


def _names_in(graph: GraphProto) -> Iterator[str]:
    yield from (each.name for each in graph.input)
    for node in every_node(graph.node):
        yield from (*node.input, *node.output)
