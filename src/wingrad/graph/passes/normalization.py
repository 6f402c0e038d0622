"""Fusing a batch norm that cannot be folded with the residual and the activation after it.

In training, what is left is one pass for the statistics and one for all the rest. Likewise
the backward pass has one for the activation's gradient and the norm's sums, and one for the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.batch_norm import scale_of
from wingrad.graph.passes.epilogues import formula_of
from wingrad.graph.passes.fusion import is_native_image
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.batch_norm import BATCH_NORM, BATCH_NORM_TRAINING, BATCH_STATISTICS, CHANNEL_SUMS
from wingrad.ops.elementwise import ADD
from wingrad.ops.fused import FUSABLE_ACTIVATIONS, FUSED_AFFINE, FUSED_CHANNEL_SUMS, Formula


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


def fuse_norm_gradients(program: Program) -> bool:
    """An activation's gradient reads the norm's result, which the norm's sums work out again."""
    nodes = [node for node in program.nodes if isinstance(node, Operation)]
    sums_of = {node.inputs[0]: node for node in nodes if node.op is CHANNEL_SUMS}

    def rule(node: Operation, rewriter: Rewriter) -> Value | Sequence[Value] | None:
        if node.op is CHANNEL_SUMS:
            fused = made_by(node.inputs[0], FUSED_CHANNEL_SUMS)
            is_done = fused and (fused.output, *fused.inputs[:2]) == node.inputs
            return fused.outputs[1:] if fused and is_done else None
        if node.output not in sums_of or node.is_stable or not is_native_image(node.output):
            return None
        return _with_sums(node, sums_of[node.output], rewriter)

    return bool(sums_of) and rewrite(program, rule)


def _with_sums(node: Operation, sums: Operation, rewriter: Rewriter) -> Value | None:
    if (formula := formula_of(node)) is None or node.output.spec.ndim > 4:
        return None
    for value in node.inputs:
        norm = made_by(value, FUSED_AFFINE)
        is_plain = norm and len(norm.inputs) == 4 and norm.attrs["activation"] is None
        if norm and is_plain and norm.inputs[:2] == sums.inputs[1:]:
            inputs = [*dict.fromkeys((value, *node.inputs))]
            formula = formula.reading(len(inputs), [*map(inputs.index, node.inputs)])
            operands = *norm.inputs, *inputs[1:]
            return rewriter.remake(node, FUSED_CHANNEL_SUMS, *operands, formula=formula)
    return None
