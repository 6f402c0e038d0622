"""Marking the products whose weights outlast a run, for the backend to transform and pack once."""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.fused import FUSED


def pack_weights_once(program: Program) -> bool:
    return rewrite(program, _mark, {*FUSED.values()})


def _mark(node: Operation, rewriter: Rewriter) -> Value | None:
    if node.is_stable or not node.inputs[1].node.is_stable:
        return None
    return rewriter.remake(node, node.op, *node.inputs, **node.attrs | {"packs_once": True})
