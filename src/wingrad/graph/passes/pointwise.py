"""Rearranging what surrounds a 1x1 convolution, so that less of it passes through memory."""

from __future__ import annotations

from wingrad.backends.cpu.launches import is_native
from wingrad.core.op import Op
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.fusion import is_native_image, is_pointwise, open_product
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.elementwise import MUL
from wingrad.ops.fused import FUSED_AFFINE, FUSED_CONV, FUSED_GATED_CONV, FUSED_NORMED_CONV
from wingrad.ops.pooling import AVG_POOL


def pool_first(program: Program) -> bool:
    """An average commutes with the product, and leaves it fewer pixels, as in DenseNet."""
    return rewrite(program, _pool_first, {AVG_POOL})


def _pool_first(pool: Operation, rewriter: Rewriter) -> Value | None:
    conv, window = open_product(pool.inputs[0], rewriter), pool.attrs["window"]
    if conv is None or conv.op is not FUSED_CONV or conv.inputs[3:] or not is_pointwise(conv):
        return None
    shrinks = set(window.stride) != {1} or set(pool.output.spec.shape[2:]) == {1}
    is_mean = set(window.padding) == {(0, 0)} and window.rank == conv.output.spec.ndim - 2
    if not (shrinks and is_mean):  # padding would take its share of the bias
        return None
    x, *weights = conv.inputs
    pooled = rewriter.remake(pool, AVG_POOL, x, **pool.attrs)
    return rewriter.remake(conv, FUSED_CONV, pooled, *weights, **conv.attrs)


def fuse_prologues(program: Program) -> bool:
    """The gate of squeeze-and-excite, or a norm and a ReLU, is applied as the product reads."""
    return rewrite(program, _fuse, {FUSED_CONV})


def _fuse(conv: Operation, rewriter: Rewriter) -> Value | None:
    value, *_ = conv.inputs
    before = made_by(value, MUL, FUSED_AFFINE)
    if not (before and conv.attrs["packs_once"] and is_native_image(value) and is_pointwise(conv)):
        return None
    if before.is_stable or rewriter.uses[value] != 1:
        return None

    def fused(op: Op, x: Value, *operands: Value, **attrs: object) -> Value | None:
        inputs = x, *conv.inputs[1:3], *operands, *conv.inputs[3:]
        attrs |= {name: conv.attrs[name] for name in ("geometry", "activation")}
        is_served = is_native(op, [each.spec for each in inputs], attrs)
        return rewriter.remake(conv, op, *inputs, **attrs) if is_served else None

    if before.op is FUSED_AFFINE:
        clamp = before.attrs["activation"]
        return None if before.inputs[4:] else fused(FUSED_NORMED_CONV, *before.inputs, clamp=clamp)
    batch, channels, *size = value.spec.shape
    by_channel = [(samples, channels, *[1] * len(size)) for samples in (batch, 1)]
    for x, gate in (before.inputs, before.inputs[::-1]):
        if x.spec == value.spec and gate.spec.shape in by_channel and set(size) != {1}:
            return fused(FUSED_GATED_CONV, x, gate)
    return None
