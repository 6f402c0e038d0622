"""Computing once what the program computes twice. Ops are pure, the random ones too."""

from __future__ import annotations

from collections.abc import Hashable

from wingrad.graph.ir import Constant, Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program


def merge_subexpressions(program: Program) -> bool:
    by_inputs: dict[Hashable, Operation] = {}
    by_meaning: dict[Hashable, Operation] = {}

    def merge(node: Operation, _: Rewriter) -> tuple[Value, ...] | None:
        earlier = by_inputs.setdefault((node.op, *map(_identity, node.inputs)), node)
        # Attributes are slow to compare, and few nodes share their op and inputs with another.
        if earlier is not node and (meaning := node.meaning) != earlier.meaning:
            earlier = by_meaning.setdefault((earlier, meaning), node)
        return None if earlier is node or node.communicates else earlier.outputs

    return rewrite(program, merge)


def _identity(value: Value) -> Hashable:
    return id(value.node.array) if isinstance(value.node, Constant) else value
