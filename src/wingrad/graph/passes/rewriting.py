"""One sweep over a program that offers each node to a rule: the loop that most passes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from wingrad.core.op import Op
from wingrad.graph.ir import Node, Operation, Origin, Value
from wingrad.graph.program import Program

_Node = TypeVar("_Node", bound=Node)


class Rewriter:
    """What a rule works with. The nodes that it adds go where the node that it was offered is."""

    def __init__(self, program: Program) -> None:
        self.uses = program.uses()
        self.nodes: list[Node] = []
        self.origin = Origin("")

    def add(self, node: _Node) -> _Node:
        self.nodes.append(node)
        return node

    def apply(self, op: Op, /, *inputs: Value, **attrs: Any) -> Value:
        """A new node on the way to the result, named after the node that is being replaced."""
        origin = self.origin._replace(name=f"{self.origin.name}/{op.name}")
        return self._apply(origin, op, inputs, attrs)

    def remake(self, node: Operation, op: Op, /, *inputs: Value, **attrs: Any) -> Value:
        """A new node that carries on the name of `node`."""
        return self._apply(node.origin, op, inputs, attrs)

    def _apply(
        self, origin: Origin, op: Op, inputs: Sequence[Value], attrs: dict[str, Any]
    ) -> Value:
        value = self.add(Operation(origin, op, inputs, attrs)).output
        self.uses[value] = 1
        return value


Rule = Callable[[Operation, Rewriter], Value | Sequence[Value] | None]


def rewrite(program: Program, rule: Rule) -> bool:
    """Replace each node's outputs by what `rule` returns for it, unless that is None."""
    rewriter, replacements = Rewriter(program), dict[Value, Value]()
    for node in program.nodes:
        results = None
        if isinstance(node, Operation):
            node.inputs = tuple(replacements.get(value, value) for value in node.inputs)
            rewriter.origin, made_before = node.origin, len(rewriter.nodes)
            results = rule(node, rewriter)
        if results is None:
            rewriter.add(node)
            continue
        fresh = set(rewriter.nodes[made_before:])
        results = [results] if isinstance(results, Value) else results
        for old, new in zip(node.outputs, results, strict=True):
            replacements[old] = new
            # The count may stay too high for a value that has lost a reader, but never too low.
            others = 0 if new.node in fresh else rewriter.uses[new]
            rewriter.uses[new] = rewriter.uses[old] + others
    program.nodes = rewriter.nodes
    program.outputs = [replacements.get(value, value) for value in program.outputs]
    return bool(replacements)
