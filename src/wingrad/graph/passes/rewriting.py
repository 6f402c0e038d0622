"""One sweep over a program that offers each node to a rule: the loop that most passes share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Sequence
from itertools import chain
from typing import Any, TypeVar

from wingrad.core.op import Array, Op
from wingrad.graph.ir import Constant, Node, Operation, Origin, Value
from wingrad.graph.program import Program
from wingrad.ops.movement import RESHAPE

_Node = TypeVar("_Node", bound=Node)


class Rewriter:
    """What a rule works with. The nodes that it adds go where the node that it was offered is."""

    def __init__(self, program: Program) -> None:
        # How often each value is read, kept up to date. One that a rule has just made counts 1.
        self.uses = Counter(chain(*[node.inputs for node in program.nodes], program.outputs))
        self.origin = Origin("")
        self.added: list[Node] = []  # by the rule, for the present node

    def add(self, node: _Node) -> _Node:
        self.added.append(node)
        for value in node.outputs:
            self.uses[value] = 1
        return node

    def apply(self, op: Op, /, *inputs: Value, **attrs: Any) -> Value:
        """A new node on the way to the result, named after the node that is being replaced."""
        origin = Origin(f"{self.origin.name}/{op.name}", *self.origin[1:])
        return self.add(Operation(origin, op, inputs, attrs)).output

    def remake(self, node: Operation, op: Op, /, *inputs: Value, **attrs: Any) -> Value:
        """A new node that carries on the name of `node`."""
        return self.add(Operation(node.origin, op, inputs, attrs)).output

    def constant(self, array: Array) -> Value:
        return self.add(Constant(self.origin, array)).output

    def shaped_like(self, model: Value, value: Value) -> Value:
        """Sizes that have to be equal may also have different names."""
        shape = model.spec.shape
        return value if value.spec.shape == shape else self.apply(RESHAPE, value, shape=shape)

    def _move_readers(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        for node in self.added:
            for value in node.outputs:
                self.uses[value] = 0
        for old, new in zip(olds, news, strict=True):
            count = self.uses[old]
            self._count(new, count)
            self._count(old, -count)

    def _count(self, value: Value, change: int) -> None:
        """A node counts as a reader of its inputs for as long as it has a reader itself."""
        uses, pending = self.uses, [(value, change)]
        while pending:
            value, change = pending.pop()
            outputs = value.node.outputs
            was_read = any(map(uses.get, outputs))
            uses[value] += change
            if was_read != any(map(uses.get, outputs)):
                pending += [(each, -1 if was_read else 1) for each in value.node.inputs]


Rule = Callable[[Operation, Rewriter], Value | Sequence[Value] | None]


def rewrite(
    program: Program, rule: Rule, ops: Container[object] | None = None, *, again: bool = False
) -> bool:
    """Replace each node's outputs by what `rule` returns for it, unless that is None.

    A replacement is reshaped if it has another shape.
    ops: the ops that the rule is about, if not all. Other nodes cost next to nothing.
    again: whether the nodes of a replacement are offered to the rule in their turn.
    """
    rewriter, replacements = Rewriter(program), dict[Value, Value]()
    pending, done, replaced = program.nodes[::-1], list[Node](), replacements.keys()

    def latest(value: Value) -> Value:
        while value in replacements:
            value = replacements[value]
        return value

    while pending:
        node = pending.pop()
        if not replaced.isdisjoint(node.inputs):
            node.inputs = tuple(map(latest, node.inputs))
        if not isinstance(node, Operation) or (ops is not None and node.op not in ops):
            done.append(node)
            continue
        rewriter.origin, rewriter.added = node.origin, []
        results = rule(node, rewriter)
        if results is None:
            for added in rewriter.added:
                rewriter.uses.update(added.inputs)
                done.append(added)
            done.append(node)
            continue
        results = [results] if isinstance(results, Value) else results
        results = [*map(rewriter.shaped_like, node.outputs, results)]
        replacements.update(zip(node.outputs, results, strict=True))
        rewriter._move_readers(node.outputs, results)
        if again:
            pending += reversed(rewriter.added)
        else:
            done += rewriter.added
    program.nodes, program.outputs = done, list(map(latest, program.outputs))
    return bool(replacements)
