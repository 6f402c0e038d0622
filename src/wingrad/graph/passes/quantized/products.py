"""Making integer products of those of dequantised factors, and of exact sums that are scaled."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from wingrad.core.dim import known
from wingrad.core.dtype import DType, float32, int32
from wingrad.core.op import Op
from wingrad.core.spec import Shape
from wingrad.graph.ir import Constant, Operation, Value, made_by
from wingrad.graph.passes.fusion import QUANTIZED, channel_axis, open_product, sole_product
from wingrad.graph.passes.patterns import number_of
from wingrad.graph.passes.quantized.levels import dequantized, folded, is_per_tensor
from wingrad.graph.passes.rewriting import Rewriter, Rule
from wingrad.ops.cast import CAST
from wingrad.ops.convolution import CONV, Geometry
from wingrad.ops.creation import FULL
from wingrad.ops.elementwise import ADD, DIV, MUL
from wingrad.ops.fused_integer import QUANTIZED_CONV, QUANTIZED_MATMUL
from wingrad.ops.linalg import MATMUL
from wingrad.ops.movement import EXPAND, RESHAPE
from wingrad.ops.padding import PAD
from wingrad.ops.quantization import DEQUANTIZE, INTEGER_CONV, INTEGER_MATMUL

BIAS, SCALE, OFFSET = 2, 3, 4  # positions among a quantised product's inputs

_LARGEST_TERM, _LARGEST_SUM = 255 * 255, 2**31 - 1
_SCALES_APART = 1e-6  # a quantiser may have multiplied them in another precision


def is_along(operand: Value, whole: Shape, axis: int) -> bool:
    """Whether the operand, stretched to `whole`, varies along no other axis."""
    shape = operand.spec.shape
    sizes = enumerate(shape, len(whole) - len(shape))
    fits = all(size == 1 or (at == axis and size == whole[at]) for at, size in sizes)
    return fits and len(shape) <= len(whole)


def _is_by_channel(operand: Value, value: Value, product: Operation) -> bool:
    return is_along(operand, value.spec.shape, channel_axis(product, value))


def _vector(operand: Value, count: int, rewriter: Rewriter) -> Value:
    if operand.spec.shape == (count,):
        return operand
    flat = folded(rewriter, RESHAPE, operand, shape=(prod(operand.spec.shape),))
    if known(count):
        return folded(rewriter, EXPAND, flat, shape=(count,))
    return rewriter.apply(EXPAND, flat, shape=(count,))


def _terms(weight: Value, is_conv: bool) -> int:
    return prod(weight.spec.shape[1:]) if is_conv else weight.spec.shape[-2]


def changed(
    product: Operation, rewriter: Rewriter, inputs: dict[int, Value], *others: Value, **attrs: Any
) -> Value:
    """The product with other inputs at some positions, further inputs, or other attributes."""
    own = [inputs.get(at, value) for at, value in enumerate(product.inputs)]
    return rewriter.remake(product, product.op, *own, *others, **product.attrs | attrs)


def _start(
    node: Operation,
    factors: tuple[Value, Value, Value, Value],
    rewriter: Rewriter,
    *,
    bias: Value | None = None,
    scale: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """The quantised form of `node`. `factors` are followed by their zero points."""
    x, weight, x_zero, weight_zero = factors
    geometry = node.attrs.get("geometry")
    count = weight.spec.shape[0 if geometry else -1]

    def vector(given: Value | None, number: float, dtype: DType) -> Value:
        if given:
            return _vector(given, count, rewriter)
        return rewriter.apply(FULL, shape=(count,), value=number, dtype=dtype, device=x.spec.device)

    vectors = vector(bias, 0.0, float32), vector(scale, 1.0, float32), vector(offset, 0, int32)
    zeros = x_zero, _vector(weight_zero, count, rewriter)
    op, attrs = QUANTIZED_MATMUL, dict[str, Any](activation=None, requantization=None)
    if geometry:
        op, (x, attrs["geometry"]) = QUANTIZED_CONV, _without_pad(x, x_zero, geometry)
    return rewriter.remake(node, op, x, weight, *vectors, *zeros, **attrs)


def _without_pad(x: Value, zero_point: Value, geometry: Geometry) -> tuple[Value, Geometry]:
    pad = made_by(x, PAD)
    if not pad or pad.attrs["mode"] != "constant" or pad.attrs["value"] != number_of(zero_point):
        return x, geometry
    padding, (source,) = pad.attrs["padding"], pad.inputs
    if padding[:2] != ((0, 0), (0, 0)) or not known(*sum(padding, ())) or 0 in source.spec.shape:
        return x, geometry
    pairs = zip(padding[2:], geometry.padding, strict=True)
    return source, geometry._replace(padding=tuple((a + c, b + d) for (a, b), (c, d) in pairs))


def _of_dequantized(node: Operation, rewriter: Rewriter) -> Value | None:
    left, right = map(dequantized, node.inputs[:2])
    is_conv = node.op is CONV
    if not (left and right and is_per_tensor(left)) or (is_conv and node.output.spec.ndim > 4):
        return None
    (x, x_scale, x_zero), (weight, weight_scale, weight_zero) = left.inputs, right.inputs
    shape, terms = weight.spec.shape, _terms(weight, is_conv)
    axis = 0 if is_conv else len(shape) - 1
    if not (is_along(weight_scale, shape, axis) and is_along(weight_zero, shape, axis)):
        return None
    if not (known(terms) and 0 < terms * _LARGEST_TERM <= _LARGEST_SUM):
        return None  # floats do not wrap around
    scale = folded(rewriter, MUL, x_scale, weight_scale)
    bias = node.inputs[2] if node.inputs[2:] else None
    offset = bias and _as_offset(bias, scale, terms)
    factors = x, weight, x_zero, weight_zero
    return _start(
        node, factors, rewriter, bias=None if offset else bias, scale=scale, offset=offset
    )


def _as_offset(bias: Value, scale: Value, terms: int) -> Value | None:
    """The bias in the steps of the sums, if that is how it is given and it cannot overflow them."""
    source = made_by(bias, DEQUANTIZE)
    if source is None or not known(terms):
        return None
    nodes = [each.node for each in (*source.inputs, scale)]
    arrays = [node.array for node in nodes if isinstance(node, Constant)]
    if len(arrays) < len(nodes) or source.inputs[0].spec != bias.spec.with_dtype(int32):
        return None
    steps, own, zero, wanted = (each.ravel() for each in arrays)
    has_room = np.abs(steps.astype(np.int64)).max() + terms * _LARGEST_TERM <= _LARGEST_SUM
    is_alike = (np.abs(own - wanted) <= _SCALES_APART * np.abs(wanted)).all()
    return source.inputs[0] if has_room and is_alike and not zero.any() else None


def _of_sums(node: Operation, rewriter: Rewriter) -> Value | None:
    """A CAST or a DEQUANTIZE of an integer product, perhaps with an integer bias."""
    sums, *settings = node.inputs
    if node.output.spec != sums.spec.with_dtype(float32):
        return None
    if settings and number_of(settings[1]) != 0:
        return None
    ways: list[tuple[Value, Value | None]] = [(sums, None)]
    if (add := made_by(sums, ADD)) and rewriter.uses[sums] == 1:
        ways = [(add.inputs[0], add.inputs[1]), (add.inputs[1], add.inputs[0])]
    scale = settings[0] if settings else None
    for value, offset in ways:
        product = sole_product(value, rewriter, INTEGER_CONV, INTEGER_MATMUL)
        if product is None or product.is_stable:
            continue
        x, weight, x_zero, weight_zero = product.inputs
        shape = weight.spec.shape
        has_vector = product.op is INTEGER_CONV or is_along(weight_zero, shape, len(shape) - 1)
        operands = filter(None, (scale, offset))
        if (
            has_vector
            and not x_zero.spec.shape
            and all(_is_by_channel(each, value, product) for each in operands)
        ):
            factors = x, weight, x_zero, weight_zero
            return _start(product, factors, rewriter, scale=scale, offset=offset)
    return None


def _beside(node: Operation, rewriter: Rewriter) -> tuple[Operation, Value] | None:
    """The product that is one operand of `node`, and the other if it varies by channel at most."""
    for value, operand in (node.inputs, node.inputs[::-1])[: 1 if node.op is DIV else 2]:
        product = open_product(value, rewriter)
        if product and product.op in QUANTIZED and _is_by_channel(operand, value, product):
            return product, operand
    return None


def scaled(node: Operation, rewriter: Rewriter) -> Value | None:
    if not (found := _beside(node, rewriter)):
        return None
    product, factor = found
    bias, scale = product.inputs[BIAS], product.inputs[SCALE]
    is_bare = number_of(bias) == 0 and number_of(scale) == 1 and node.op is MUL
    if not (is_bare or factor.node.is_stable):
        return None
    factor = _vector(factor, scale.spec.shape[0], rewriter)
    inputs = {SCALE: factor} if is_bare else rescaled(product, node.op, factor, rewriter)
    return changed(product, rewriter, inputs)


def rescaled(product: Operation, op: Op, factor: Value, rewriter: Rewriter) -> dict[int, Value]:
    """The inputs that change if the result is multiplied or divided."""
    places = [SCALE] if number_of(product.inputs[BIAS]) == 0 else [SCALE, BIAS]
    return {at: folded(rewriter, op, product.inputs[at], factor) for at in places}


def _offset(node: Operation, rewriter: Rewriter) -> Value | None:
    """Any other bias is taken in by `fuse`."""
    if not (found := _beside(node, rewriter)):
        return None
    product, bias = found
    scale, terms = product.inputs[SCALE], _terms(product.inputs[1], product.op is QUANTIZED_CONV)
    if number_of(product.inputs[OFFSET]) != 0 or not (offset := _as_offset(bias, scale, terms)):
        return None
    return changed(product, rewriter, {OFFSET: _vector(offset, scale.spec.shape[0], rewriter)})


RULES: dict[Op, Rule] = {
    CONV: _of_dequantized,
    MATMUL: _of_dequantized,
    CAST: _of_sums,
    DEQUANTIZE: _of_sums,
    MUL: scaled,
    ADD: _offset,
}
