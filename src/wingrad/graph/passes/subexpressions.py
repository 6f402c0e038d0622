"""Computing once what the program computes twice. Ops are pure, the random ones too."""

from __future__ import annotations

from collections.abc import Hashable

from wingrad.graph.ir import Constant, Node, Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program


def merge_subexpressions(program: Program) -> bool:
    first: dict[Hashable, Node] = {}

    def merge(node: Operation, _: Rewriter) -> tuple[Value, ...] | None:
        earlier = first.setdefault((*node.meaning, *map(_identity, node.inputs)), node)
        return None if earlier is node or node.communicates else earlier.outputs

    return rewrite(program, merge)


def _identity(value: Value) -> Hashable:
    return id(value.node.array) if isinstance(value.node, Constant) else value
