"""Folding an inference batch norm into the weights of the product before it.

With s = gamma / sqrt(variance + eps), the norm of `w * x + b` is `(s w) * x + s (b - mean) + beta`.
The new weights are nodes like any other, so they follow the old ones when those change.
"""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.fusion import QUANTIZED, channel_axis, open_product, own_inputs
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.batch_norm import BATCH_NORM
from wingrad.ops.creation import FULL
from wingrad.ops.elementwise import ADD, MUL, SUB
from wingrad.ops.fused import FUSED_CONV, FUSED_CONV_TRANSPOSE
from wingrad.ops.movement import RESHAPE
from wingrad.ops.unary import RSQRT


def fold_batch_norm(program: Program) -> bool:
    return rewrite(program, _fold, {BATCH_NORM})


def scale_of(norm: Operation, rewriter: Rewriter) -> Value:
    apply, (variance, gamma), spec = rewriter.apply, norm.inputs[2:4], norm.output.spec
    eps = apply(FULL, shape=(), value=norm.attrs["eps"], dtype=spec.dtype, device=spec.device)
    return apply(MUL, gamma, apply(RSQRT, apply(ADD, variance, eps)))


def _fold(node: Operation, rewriter: Rewriter) -> Value | None:
    product = open_product(node.inputs[0], rewriter) if node.op is BATCH_NORM else None
    if product is None or product.output is not node.inputs[0]:
        return None
    x, weight, bias, *settings = product.inputs
    # A quantised weight stays as it is, and the scale of its sums changes.
    is_quantized = product.op in QUANTIZED
    factor = settings[0] if is_quantized else weight
    # Weights that change at every run would be folded at every run.
    is_stable = all(value.node.is_stable for value in (factor, bias, *node.inputs[1:]))
    if product.inputs[own_inputs(product) :] or not is_stable:
        return None
    if product.op is FUSED_CONV_TRANSPOSE and product.attrs["geometry"].groups > 1:
        return None
    if channel_axis(product, product.output) != 1:
        return None
    apply, (_, mean, _, _, beta), scale = rewriter.apply, node.inputs, scale_of(node, rewriter)
    if is_quantized:
        settings[0] = apply(MUL, factor, scale)
    else:
        axis = 0 if product.op is FUSED_CONV else 1
        shape = tuple(size if i == axis else 1 for i, size in enumerate(weight.spec.shape))
        weight = apply(MUL, weight, apply(RESHAPE, scale, shape=shape))
    bias = apply(ADD, apply(MUL, apply(SUB, bias, mean), scale), beta)
    return rewriter.remake(product, product.op, x, weight, bias, *settings, **product.attrs)
