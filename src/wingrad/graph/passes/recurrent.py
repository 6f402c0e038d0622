"""A recurrent layer saves its gates and its history only if a backward pass reads them."""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.creation import FULL
from wingrad.ops.recurrent import RECURRENT


def drop_unread_history(program: Program) -> bool:
    return rewrite(program, _drop, {RECURRENT})


def _drop(node: Operation, rewriter: Rewriter) -> list[Value] | None:
    saved = node.outputs[-2:]
    if not node.attrs["saves"] or any(rewriter.uses[value] for value in saved):
        return None
    lean = rewriter.remake(node, node.op, *node.inputs, **node.attrs | {"saves": False}).node
    unread = (
        rewriter.apply(FULL, shape=shape, value=0.0, dtype=dtype, device=device)
        for shape, dtype, device in (value.spec for value in saved)
    )
    return [*lean.outputs, *unread]
