"""Fusing a batch norm that cannot be folded with the residual and the activation after it.

In training, what is left is one pass for the statistics and one for all the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.batch_norm import scale_of
from wingrad.graph.passes.fusion import is_native_image
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.batch_norm import BATCH_NORM, BATCH_NORM_TRAINING, BATCH_STATISTICS
from wingrad.ops.elementwise import ADD
from wingrad.ops.fused import FUSABLE_ACTIVATIONS, FUSED_AFFINE, Formula


def fuse_normalization(program: Program) -> bool:
    return rewrite(program, _fuse, {BATCH_NORM_TRAINING, *FUSABLE_ACTIVATIONS, ADD})


def _fuse(node: Operation, rewriter: Rewriter) -> Value | Sequence[Value] | None:
    if node.is_stable or not is_native_image(node.output):
        return None
    if node.op is BATCH_NORM_TRAINING:
        x, weight, bias = node.inputs
        mean, variance, scale = rewriter.apply(
            BATCH_STATISTICS, x, weight, **node.attrs
        ).node.outputs
        y = rewriter.remake(node, FUSED_AFFINE, x, mean, scale, bias, activation=None)
        return y, mean, variance
    if node.op in FUSABLE_ACTIVATIONS and (norm := _open_norm(node.inputs[0], rewriter)):
        return _extended(norm, [], Formula.of(node.op, **node.attrs), rewriter)
    if node.op is ADD and node.inputs[0].spec == node.inputs[1].spec:
        earlier, later = sorted(node.inputs, key=lambda value: value.node.number)
        for value, addend in ((later, earlier), (earlier, later)):
            norm = _open_norm(value, rewriter)
            if norm and (norm.op is BATCH_NORM or len(norm.inputs) == 4):
                return _extended(norm, [addend], None, rewriter)
    return None


def _open_norm(value: Value, rewriter: Rewriter) -> Operation | None:
    """The norm that makes `value` in every run for one reader alone, and has no activation yet."""
    norm = made_by(value, BATCH_NORM, FUSED_AFFINE)
    is_open = norm and not (norm.is_stable or norm.attrs.get("activation"))
    return norm if is_open and rewriter.uses[value] == 1 else None


def _extended(
    norm: Operation, residual: list[Value], activation: Formula | None, rewriter: Rewriter
) -> Value:
    inputs = norm.inputs
    if norm.op is BATCH_NORM:
        inputs = (*inputs[:2], scale_of(norm, rewriter), inputs[4])
    return rewriter.remake(norm, FUSED_AFFINE, *inputs, *residual, activation=activation)
