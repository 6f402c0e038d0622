"""From a draft to an ONNX model: what the outputs need, with a name for everything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    checker,
    helper,
    numpy_helper,
    shape_inference,
)

from wingrad.core.dim import Dim, known
from wingrad.errors import GraphError
from wingrad.graph.ir import SMALL_CONSTANT
from wingrad.onnx.exporters.draft import OPSET, Draft, Entry, Subgraph, Wire, element_type

IR_VERSION = 8  # the oldest that has the opset
FORMAT = "1"
MOST_BYTES = checker.MAXIMUM_PROTOBUF


class _Names:
    def __init__(self) -> None:
        self.of: dict[Wire | None, str] = {None: ""}
        self._taken, self._counts = {""}, Counter[str]()

    def give(self, wire: Wire, name: str) -> None:
        unique = name
        while unique in self._taken:
            self._counts[name] += 1
            unique = f"{name}_{self._counts[name]}"
        self._taken.add(unique)
        self.of[wire] = unique


def assemble(
    draft: Draft, inputs: Sequence[tuple[str, Wire]], outputs: Sequence[tuple[str, Wire]]
) -> ModelProto:
    names, results = _Names(), []
    for name, wire in inputs:
        names.give(wire, name)
    for name, wire in outputs:
        result = wire if wire.maker and wire not in names.of else draft.add("Identity", wire)
        names.give(result, name)
        results.append(_declared(names.of[result], wire, wire.shape))
    entries = _needed(draft.entries, set(names.of))
    every = list(_with_inner(entries))
    read = dict.fromkeys(wire for entry in every for wire in entry.inputs)
    arrays = {wire: wire.array for wire in read if wire and wire.array is not None}
    made = [wire for entry in every for wire in entry.outputs]
    made += [wire for entry in every for each in entry.subgraphs.values() for wire in each.inputs]
    for wire in (*sorted(arrays, key=lambda wire: wire.is_constant), *made):
        if wire not in names.of:
            names.give(wire, wire.name)
    nodes = [_node(entry, names) for entry in entries]
    ports = [_declared(names.of[wire], wire, wire.shape) for _, wire in inputs]
    model = helper.make_model(
        helper.make_graph(nodes, "model", ports, results),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="wingrad",
        producer_version=import_module("wingrad").__version__,
    )
    helper.set_model_props(model, {"wingrad.format": FORMAT})

    # The checker would copy the weights, so it sees the large ones as inputs.
    graph, large = model.graph, {w: a for w, a in arrays.items() if a.size > SMALL_CONSTANT}
    graph.initializer.extend(_initialiser(w, names.of[w]) for w in arrays if w not in large)
    graph.input.extend(_declared(names.of[w], w, a.shape) for w, a in large.items())
    _check(model, sum(array.nbytes for array in large.values()))
    del graph.input[len(ports) :]
    graph.initializer.extend(_initialiser(w, names.of[w]) for w in large)
    return model


def _node(entry: Entry, names: _Names) -> NodeProto:
    name = names.of[entry.outputs[0]]
    graphs = {key: _graph(each, f"{name}/{key}", names) for key, each in entry.subgraphs.items()}
    inputs, outputs = ([names.of[wire] for wire in each] for each in (entry.inputs, entry.outputs))
    return helper.make_node(entry.operator, inputs, outputs, name, **entry.attributes | graphs)


def _graph(graph: Subgraph, name: str, names: _Names) -> GraphProto:
    def declared(wire: Wire) -> ValueInfoProto:
        sizes = [size if known(size) else None for size in wire.shape]
        return helper.make_tensor_value_info(names.of[wire], element_type(wire.dtype), sizes)

    nodes = [_node(entry, names) for entry in graph.entries]
    return helper.make_graph(
        nodes, name, *([*map(declared, x)] for x in (graph.inputs, graph.outputs))
    )


def _with_inner(entries: Sequence[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        for graph in entry.subgraphs.values():
            yield from _with_inner(graph.entries)


def _initialiser(wire: Wire, name: str) -> TensorProto:
    tensor = numpy_helper.from_array(wire.array, name)
    tensor.doc_string = wire.role.value
    return tensor


def _needed(entries: Sequence[Entry], wanted: set[Wire | None]) -> list[Entry]:
    kept = []
    for entry in reversed(entries):
        if not wanted.isdisjoint(entry.outputs):
            wanted.update(entry.inputs)
            kept.append(entry)
            for graph in entry.subgraphs.values():
                wanted.update(graph.outputs)
                graph.entries = _needed(graph.entries, wanted)
    return kept[::-1]


def _declared(name: str, wire: Wire, shape: Sequence[int]) -> ValueInfoProto:
    sizes = [_size(size, f"{name}[{axis}]") for axis, size in enumerate(shape)]
    return helper.make_tensor_value_info(name, element_type(wire.dtype), sizes)


def _size(size: int | Dim, otherwise: str) -> int | str:
    """A polynomial serves as a name. Other formulas are too long to read."""
    if not isinstance(size, Dim):
        return int(size)
    is_polynomial = all(isinstance(factor, str) for monomial in size.terms for factor in monomial)
    return str(size) if is_polynomial else otherwise


def _check(model: ModelProto, weight_bytes: int) -> None:
    if (size := model.ByteSize() + weight_bytes) >= MOST_BYTES:
        raise GraphError(
            f"the model would take {size / 2**30:.2f} GiB, and an ONNX file must be under 2 GiB; "
            "export it in parts, or after half()"
        )
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        raise GraphError(f"the model has no valid form in ONNX's opset {OPSET}: {error}") from None
