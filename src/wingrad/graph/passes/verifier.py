"""The check, after each pass, that a program is still well formed and has the same results."""

from __future__ import annotations

from collections.abc import Iterator

from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.program import Program


class Verifier:
    """Made before the passes. It runs a shape rule again only where an input has another spec."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._results = [value.spec for value in program.outputs]
        self._inputs: dict[Node, tuple[Value, ...]] = {node: node.inputs for node in program.nodes}

    def check(self, after: str) -> None:
        for fault in self._faults():
            raise AssertionError(f"the pass {after} broke the graph: {fault}")

    def _faults(self) -> Iterator[str]:
        program, defined = self._program, set[Value]()
        supplied = set(program.inputs)
        for node in program.nodes:
            if node.outputs[0] in defined:
                yield f"{node.origin} is listed twice"
            if inputs := node.inputs:
                if not defined.issuperset(inputs):
                    yield f"{node.origin} reads a value that no earlier node makes"
                if node.is_stable and not all(value.node.is_stable for value in inputs):
                    yield f"{node.origin} would not see its inputs change"
                if self._inputs.get(node) is not inputs and not self._follows_from_inputs(node):
                    yield f"the outputs of {node.origin} no longer follow from its inputs"
            elif isinstance(node, Input) and node.output not in supplied:
                yield f"nothing supplies {node.origin}"
            defined.update(node.outputs)
        if not defined.issuperset(program.outputs):
            yield "no node makes one of the results"
        if [value.spec for value in program.outputs] != self._results:
            yield "a result has another shape or dtype"

    def _follows_from_inputs(self, node: Node) -> bool:
        assert isinstance(node, Operation)
        before, self._inputs[node] = self._inputs.get(node), node.inputs
        specs = [value.spec for value in node.inputs]
        # A new node has run its shape rule when it was made.
        if before is None or specs == [value.spec for value in before]:
            return True
        outputs = node.op.output_specs(specs, node.attrs)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        return outputs == [value.spec for value in node.outputs]
