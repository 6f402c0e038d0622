"""Moving a ReLU's gradient, which lets a value pass or not, into whatever makes that value."""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.fusion import is_native_image, open_product
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.activations import RELU_GRAD
from wingrad.ops.fused import FUSED_CONV_TRANSPOSE, GATE
from wingrad.ops.pooling import MAX_POOL, MAX_POOL_GRAD


def fuse_gates(program: Program) -> bool:
    pools: dict[tuple[Value, object], Value] = {}

    def gated(grad: Value, gate: Value, rewriter: Rewriter) -> Value | None:
        if rewriter.uses[grad] != 1 or grad.spec != gate.spec:
            return None
        if (conv := made_by(grad, FUSED_CONV_TRANSPOSE)) and open_product(grad, rewriter):
            inputs = *conv.inputs[:3], gate, *conv.inputs[3:]
            return rewriter.remake(conv, conv.op, *inputs, **conv.attrs | {"activation": GATE})
        unpool = made_by(grad, MAX_POOL_GRAD)
        if unpool and unpool.inputs[1] is gate and (key := (gate, unpool.attrs["window"])) in pools:
            # Only a window's largest value gets a gradient, so the smaller image can be the gate.
            small = unpool.inputs[0], pools[key]
            passed = gated(*small, rewriter) or rewriter.apply(RELU_GRAD, *small)
            return rewriter.remake(unpool, MAX_POOL_GRAD, passed, gate, **unpool.attrs)
        return None

    def rule(node: Operation, rewriter: Rewriter) -> Value | None:
        if node.op is MAX_POOL:
            pools[node.inputs[0], node.attrs["window"]] = node.output
        if node.op is not RELU_GRAD or not is_native_image(node.output):
            return None
        return gated(node.inputs[0], node.inputs[1], rewriter)

    return rewrite(program, rule, {MAX_POOL, RELU_GRAD})
