"""Moving a ReLU's gradient, which lets a value pass or not, into whatever makes that value.

Only a 1x1 convolution has the time to read the ReLU's result as it goes. Behind a batch norm, any
other gate is worked out from the norm's input, which its sums read anyway (`normalization.py`).
"""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.fusion import is_native_image, is_pointwise, open_product
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.activations import RELU, RELU_GRAD
from wingrad.ops.batch_norm import CHANNEL_SUMS
from wingrad.ops.fused import FUSED_AFFINE, FUSED_CONV_TRANSPOSE, GATE, Formula
from wingrad.ops.pooling import MAX_POOL, MAX_POOL_GRAD


def fuse_gates(program: Program) -> bool:
    pools: dict[tuple[Value, object], Value] = {}
    summed = {node.inputs[0] for node in program.nodes if node.kind == CHANNEL_SUMS.name}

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
        grad, gate = node.inputs
        norm = made_by(gate, FUSED_AFFINE) if node.output in summed else None
        if norm and _is_plain(norm) and not is_nearly_free(grad):
            z = rewriter.apply(FUSED_AFFINE, *norm.inputs, activation=None)
            return rewriter.remake(node, RELU_GRAD, grad, z)
        return gated(grad, gate, rewriter)

    def is_nearly_free(grad: Value) -> bool:
        if unpool := made_by(grad, MAX_POOL_GRAD):
            return (unpool.inputs[1], unpool.attrs["window"]) in pools
        conv = made_by(grad, FUSED_CONV_TRANSPOSE)
        return conv is not None and is_pointwise(conv)

    return rewrite(program, rule, {MAX_POOL, RELU_GRAD})


def _is_plain(norm: Operation) -> bool:
    """Whether it has a ReLU and no residual, and the kernel for its sums takes such images."""
    is_relu = norm.attrs["activation"] == Formula.of(RELU)
    return is_relu and len(norm.inputs) == 4 and norm.output.spec.ndim <= 4
