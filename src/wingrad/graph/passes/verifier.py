"""The check, after each pass, that a program is still well formed and has the same results."""

from __future__ import annotations

from collections.abc import Iterator

from wingrad.core.spec import Spec
from wingrad.graph.ir import Input, Operation, Value
from wingrad.graph.program import Program


def verify(program: Program, results: list[Spec], after: str) -> None:
    for fault in _faults(program, results):
        raise AssertionError(f"the pass {after} broke the graph: {fault}")


def _faults(program: Program, results: list[Spec]) -> Iterator[str]:
    defined: set[Value] = set()
    inputs = set(program.inputs)
    for node in program.nodes:
        if not defined.issuperset(node.inputs):
            yield f"{node.origin} reads a value that no earlier node makes"
        if not defined.isdisjoint(node.outputs):
            yield f"{node.origin} is listed twice"
        if isinstance(node, Input) and node.output not in inputs:
            yield f"nothing supplies {node.origin}"
        if isinstance(node, Operation):
            specs = node.plan().outputs
            if [v.spec for v in node.outputs] != (specs if isinstance(specs, list) else [specs]):
                yield f"the outputs of {node.origin} no longer follow from its inputs"
            if node.is_stable and not all(value.node.is_stable for value in node.inputs):
                yield f"{node.origin} would not see its inputs change"
        defined.update(node.outputs)
    if not defined.issuperset(program.outputs):
        yield "no node makes one of the results"
    if [value.spec for value in program.outputs] != results:
        yield "a result has another shape or dtype"
