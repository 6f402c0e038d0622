"""Joining channels without a copy: the memory plan has each piece written into its place."""

from __future__ import annotations

from wingrad.core.op import Writer
from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.fused import CAT_IN_PLACE
from wingrad.ops.joining import CAT


def concatenate_in_place(program: Program) -> bool:
    return rewrite(program, _join)


def _join(node: Operation, rewriter: Rewriter) -> Value | None:
    if node.op is CAT and node.attrs["axis"] == 1 and any(map(can_be_placed, node.inputs)):
        return rewriter.remake(node, CAT_IN_PLACE, *node.inputs)
    return None


def can_be_placed(value: Value) -> bool:
    node = value.node
    return isinstance(node, Operation) and isinstance(node.plan().kernel, Writer)
