"""Folding an inference batch norm into the weights of the product before it.

With s = gamma / sqrt(variance + eps), the norm of `w * x + b` is `(s w) * x + s (b - mean) + beta`.
The new weights are nodes like any other, so they follow the old ones when those change.
"""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.fusion import open_product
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
    x, weight, bias, *residual = product.inputs
    # Weights that change at every run would be folded at every run.
    if residual or not all(value.node.is_stable for value in (weight, bias, *node.inputs[1:])):
        return None
    if product.op is FUSED_CONV_TRANSPOSE and product.attrs["geometry"].groups > 1:
        return None
    apply, (_, mean, _, _, beta), scale = rewriter.apply, node.inputs, scale_of(node, rewriter)
    outputs_axis = 0 if product.op is FUSED_CONV else 1
    shape = tuple(size if i == outputs_axis else 1 for i, size in enumerate(weight.spec.shape))
    weight = apply(MUL, weight, apply(RESHAPE, scale, shape=shape))
    bias = apply(ADD, apply(MUL, apply(SUB, bias, mean), scale), beta)
    return rewriter.remake(product, product.op, x, weight, bias, **product.attrs)
