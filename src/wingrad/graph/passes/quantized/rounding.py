"""Moving a QUANTIZE into the kernel before it, which then writes bytes."""

from __future__ import annotations

from math import inf

import numpy as np

from wingrad.backends.cpu.formulas import bounds_of
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.fusion import QUANTIZED, channel_axis, sole_product
from wingrad.graph.passes.quantized.levels import dequantized, levels_of
from wingrad.graph.passes.quantized.products import changed, rescaled
from wingrad.graph.passes.rewrites.shapes import aligned
from wingrad.graph.passes.rewriting import Rewriter
from wingrad.ops.activations import HARDTANH, RELU
from wingrad.ops.elementwise import ADD, DIV
from wingrad.ops.fused_integer import OWN_INPUTS, Levels, Requantization
from wingrad.ops.movement import EXPAND, RESHAPE
from wingrad.ops.quantization import QUANTIZED_AVG_POOL


@np.errstate(over="ignore")
def _clamped(levels: Levels, low: float, high: float) -> Levels:
    """Rounding keeps order, so it can come before a clamp whose bounds are rounded too."""
    steps = np.rint(np.array([low, high], np.float32) / np.float32(levels.scale))
    lowest, highest = (steps + levels.zero_point).clip(levels.lowest, levels.highest)
    return levels._replace(lowest=int(lowest), highest=int(highest))


def _before_clamps(node: Operation, rewriter: Rewriter) -> tuple[Value, Levels] | None:
    """What a QUANTIZE rounds, and to which levels."""
    x, levels = node.inputs[0], levels_of(node)
    while levels and rewriter.uses[x] == 1 and (clamp := made_by(x, RELU, HARDTANH)):
        bounds = clamp.attrs.get("min_val", 0.0), clamp.attrs.get("max_val", inf)
        x, levels = clamp.inputs[0], _clamped(levels, *bounds)
    return (x, levels) if levels else None


def into_product(node: Operation, rewriter: Rewriter) -> Value | None:
    found = _before_clamps(node, rewriter)
    product = found and sole_product(found[0], rewriter, *QUANTIZED)
    if not (found and product and (bounds := bounds_of(product.attrs["activation"]))):
        return None
    levels = _clamped(found[1], *bounds)
    if not product.inputs[OWN_INPUTS:]:
        in_steps = rescaled(product, DIV, node.inputs[1], rewriter)
        rounding = Requantization(levels)
        return changed(product, rewriter, in_steps, activation=None, requantization=rounding)
    residual = dequantized(product.inputs[OWN_INPUTS])
    if not (residual and (added := levels_of(residual))):
        return None
    inputs, rounding = {OWN_INPUTS: residual.inputs[0]}, Requantization(None, added, levels)
    return changed(product, rewriter, inputs, activation=None, requantization=rounding)


def into_sum(node: Operation, rewriter: Rewriter) -> Value | None:
    """The sum of two 8-bit tensors, of which one comes from a product."""
    found = _before_clamps(node, rewriter)
    add = found and made_by(found[0], ADD)
    if not (found and add and rewriter.uses[add.output] == 1):
        return None
    terms = [
        (term, levels)
        for v in add.inputs
        if (term := dequantized(v)) and (levels := levels_of(term))
    ]
    if len(terms) < 2:
        return None
    # Of two products, the later one takes the other in, so that neither has to move.
    terms.sort(key=lambda each: each[0].inputs[0].node.number)
    for (other, added), (own, levels) in (terms, terms[::-1]):
        product = sole_product(own.inputs[0], rewriter, *QUANTIZED)
        if not product or rewriter.uses[own.output] != 1 or own.output.spec != add.output.spec:
            continue
        first, _, result, has_table = product.attrs["requantization"]
        if result or has_table or first.zero_point != levels.zero_point:
            continue
        if residual := _as_residual(other.inputs[0], own.output, product, rewriter):
            rounding = Requantization(first._replace(scale=levels.scale), added, found[1])
            return changed(product, rewriter, {}, residual, requantization=rounding)
    return None


def _as_residual(
    addend: Value, value: Value, product: Operation, rewriter: Rewriter
) -> Value | None:
    """A bias that has been given 8 bits is the same residual for every pixel or row."""
    whole, own = value.spec.shape, product.output.spec.shape
    if addend.spec.shape == whole:
        return rewriter.shaped_like(product.output, addend)

    def by_channel(ndim: int, axis: int) -> tuple[int, ...]:
        return tuple(whole[channel_axis(product, value)] if at == axis else 1 for at in range(ndim))

    if aligned(addend.spec.shape, len(whole)) != by_channel(
        len(whole), channel_axis(product, value)
    ):
        return None
    shape = by_channel(len(own), channel_axis(product, product.output))
    return rewriter.apply(EXPAND, rewriter.apply(RESHAPE, addend, shape=shape), shape=own)


def into_average(node: Operation, rewriter: Rewriter) -> Value | None:
    pool = made_by(node.inputs[0], QUANTIZED_AVG_POOL)
    if pool is None or rewriter.uses[pool.output] != 1 or not levels_of(node):
        return None
    return rewriter.remake(pool, pool.op, *pool.inputs, *node.inputs[1:], **pool.attrs)
