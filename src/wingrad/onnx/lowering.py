"""From a program of Wingrad's ops to a draft of ONNX nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from wingrad.backends.cpu.runtime import without_bfloat16
from wingrad.core.composite import Composite
from wingrad.core.device import CPU
from wingrad.core.device_array import on_host
from wingrad.core.dim import known, names_in
from wingrad.core.mode import recording
from wingrad.errors import GraphError
from wingrad.graph.building.builder import value_of
from wingrad.graph.building.state import GraphBuilder
from wingrad.graph.ir import SMALL_CONSTANT, Constant, Input, Operation, Origin, Value
from wingrad.graph.nested import flatten
from wingrad.graph.passes.pruning import prune
from wingrad.graph.passes.recurrent import drop_unread_history
from wingrad.graph.passes.rewrites import simplify
from wingrad.graph.passes.subexpressions import merge_subexpressions
from wingrad.graph.program import Program, extract
from wingrad.onnx.capture import Capture
from wingrad.onnx.exporters.draft import EXPORTERS, Draft, NoOnnxForm, Wire
from wingrad.ops.quantization import DEQUANTIZE

_MOST_NAMES = 4


def lower(capture: Capture) -> tuple[Draft, list[Wire], list[Wire]]:
    """The draft, its inputs and its outputs. One error lists all that ONNX cannot hold."""
    program, lowering = capture.program, _Lowering()
    _tidy(program)
    wires = {
        value: Wire(lowering.draft, value.spec.dtype, value.name)
        for value in (*capture.inputs, *program.inputs)
    }
    for value in wires.keys() & capture.weights.keys():
        wires[value].array, wires[value].role = capture.weights[value]
    outputs = lowering.program(program, wires)
    problems = [
        f"{what} has no ONNX form, at {places[0]}"
        + (f" and {len(places) - 1} more" if places[1:] else "")
        for what, places in lowering.refused.items()
    ]
    if capture.written:
        names = ", ".join(map(repr, capture.written[:_MOST_NAMES]))
        problems.append(
            f"it writes to {names}{', ...' if capture.written[_MOST_NAMES:] else ''}, and an ONNX "
            "model has no state. Dropout and batch norm need eval(); pass other state in and out"
        )
    if problems:
        raise GraphError("\n  ".join(["the model cannot be exported:", *problems]))
    return lowering.draft, [wires[value] for value in capture.inputs], outputs


def _tidy(program: Program) -> None:
    count = len(program.outputs)
    program.outputs += [node.output for node in program.nodes if node.defines]  # so that they stay
    for each in (prune, merge_subexpressions, drop_unread_history, simplify, prune):
        each(program)
    del program.outputs[count:]


class _Lowering:
    def __init__(self) -> None:
        self.draft = Draft(self._body)
        self.refused: defaultdict[str, list[Origin]] = defaultdict(list)

    def program(self, program: Program, wires: dict[Value, Wire]) -> list[Wire]:
        uses = program.uses()

        def bind(value: Value, wire: Wire) -> None:
            wires[value] = wire = wire.to(value.spec.dtype)  # an exporter may have widened it
            wire.shape = value.spec.shape
            wire.readers = getattr(wire, "readers", 0) + uses[value]
            for axis, size in enumerate(wire.shape):
                if not known(size):
                    self.draft.axes.setdefault(size, (wire, axis))

        for value, wire in list(wires.items()):
            bind(value, wire)
        for node in program.nodes:
            if isinstance(node, Constant):
                bind(node.output, self.draft.constant(on_host(node.array)))
            elif isinstance(node, Operation):
                self.draft.name = node.name
                results = self._operation(node, [wires[value] for value in node.inputs])
                for value, wire in zip(node.outputs, results, strict=True):
                    bind(value, wire)
        return [wires[value] for value in program.outputs]

    def _body(self, program: Program, inputs: Sequence[Wire]) -> list[Wire]:
        _tidy(program)
        return self.program(program, dict(zip(program.inputs, inputs, strict=True)))

    def _operation(self, node: Operation, inputs: list[Wire]) -> Sequence[Wire]:
        arrays = [wire.array for wire in inputs if wire.is_constant and wire.array is not None]
        is_on_cpu = all(value.spec.device == CPU for value in (*node.inputs, *node.outputs))
        if len(arrays) == len(inputs) and is_on_cpu and _is_worth_folding(node):
            with without_bfloat16():
                return list(map(self.draft.constant, node.compute(arrays)))
        try:
            export = EXPORTERS.get(node.op)
            if export and (result := export(self.draft, *inputs, **node.attrs)) is not None:
                return [result] if isinstance(result, Wire) else result
            if isinstance(node.op, Composite):
                program = _expansion(node, node.op)
                return self.program(program, dict(zip(program.inputs, inputs, strict=True)))
            raise NoOnnxForm
        except NoOnnxForm as error:
            self.refused[f"the op {node.kind} {error}".rstrip()].append(node.origin)
            return [Wire(self.draft, value.spec.dtype, value.name) for value in node.outputs]


def _is_worth_folding(node: Operation) -> bool:
    if node.op is DEQUANTIZE:  # a layer whose weight became floats would be quantised no more
        return False
    shapes = tuple(value.spec.shape for value in node.outputs)
    if any(names_in((*node.attrs.values(), shapes))):
        return False
    return all(prod(shape) <= SMALL_CONSTANT for shape in shapes)


def _expansion(node: Operation, op: Composite) -> Program:
    builder = GraphBuilder()
    inputs = [Input(node.origin, value.spec, "argument") for value in node.inputs]
    with recording(builder), builder.scope(node.name):
        results = op.expand(*(builder.add(each)[0] for each in inputs), **node.attrs)
    outputs = list(map(value_of, flatten(results)[0]))
    return extract({each.output: each.output for each in inputs}, outputs)
