"""Moving a bias, a residual and an activation into the product before them.

Each then costs a few instructions on a result that is still in a register, not a pass over memory.
"""

from __future__ import annotations

from wingrad.core.device import CPU
from wingrad.core.dim import known
from wingrad.core.dtype import float32
from wingrad.core.op import Op
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops import fused_integer
from wingrad.ops.creation import FULL
from wingrad.ops.elementwise import ADD
from wingrad.ops.fused import FUSABLE_ACTIVATIONS, FUSED, FUSED_MATMUL, OWN_INPUTS, Formula
from wingrad.ops.fused_integer import QUANTIZED_CONV, QUANTIZED_MATMUL
from wingrad.ops.linalg import MATMUL
from wingrad.ops.movement import RESHAPE
from wingrad.ops.quantization import INTEGER_MATMUL

QUANTIZED = (QUANTIZED_CONV, QUANTIZED_MATMUL)
PRODUCTS = (*FUSED.values(), *QUANTIZED)
_MATMULS = (FUSED_MATMUL, INTEGER_MATMUL, QUANTIZED_MATMUL)


def fuse(program: Program) -> bool:
    return rewrite(program, _fuse, {*FUSED, *FUSABLE_ACTIVATIONS, ADD})


def is_native_image(value: Value) -> bool:
    """Only the CPU has the kernels that fuse what lies between the products of a training step."""
    spec = value.spec
    return (
        spec.device == CPU and spec.dtype is float32 and 3 <= spec.ndim <= 5 and 0 not in spec.shape
    )


def is_pointwise(conv: Operation) -> bool:
    """Whether the convolution is a matrix product on each pixel."""
    geometry, shape = conv.attrs["geometry"], conv.inputs[1].spec.shape
    is_plain = {*shape[2:], *geometry.stride, geometry.groups} == {1}
    return is_plain and set(geometry.padding) == {(0, 0)} and known(*shape)


def sole_product(value: Value, rewriter: Rewriter, *ops: Op) -> Operation | None:
    """`product_behind`, if it makes `value` for one reader alone."""
    return product_behind(value, rewriter, *ops) if rewriter.uses[value] == 1 else None


def product_behind(value: Value, rewriter: Rewriter, *ops: Op) -> Operation | None:
    """The node that makes `value` by one of `ops`.

    A linear layer runs a batch of sequences as one matrix, so this looks through that reshape.
    """
    if reshape := made_by(value, RESHAPE):
        rows = reshape.inputs[0]
        is_linear = made_by(rows, *_MATMULS) and rows.spec.shape[1:] == value.spec.shape[-1:]
        return sole_product(rows, rewriter, *ops) if is_linear else None
    return made_by(value, *ops)


def open_product(value: Value, rewriter: Rewriter) -> Operation | None:
    """The fused product that makes these floats for one reader alone, and has no activation yet."""
    product = sole_product(value, rewriter, *PRODUCTS)
    is_open = product and product.attrs["activation"] is None and value.spec.dtype is float32
    return product if is_open else None


def channel_axis(product: Operation, value: Value) -> int:
    """Of its result, or of that reshaped to a batch of sequences."""
    return value.spec.ndim - 1 if product.op in _MATMULS else 1


def own_inputs(node: Operation) -> int:
    """How many come before an activation's operands and a residual."""
    return fused_integer.OWN_INPUTS if node.op in QUANTIZED else OWN_INPUTS[node.op]


def _fuse(node: Operation, rewriter: Rewriter) -> Value | None:
    if node.op in FUSED:
        return _start(node, rewriter)
    if node.op in FUSABLE_ACTIVATIONS and (product := open_product(node.inputs[0], rewriter)):
        attrs = product.attrs | {"activation": Formula.of(node.op, **node.attrs)}
        return rewriter.remake(product, product.op, *product.inputs, **attrs)
    if node.op is ADD:
        left, right = node.inputs
        # Of two products, the later one takes the other in, so that neither has to move.
        if left.node.number < right.node.number:
            left, right = right, left
        return _add(node, left, right, rewriter) or _add(node, right, left, rewriter)
    return None


def _start(node: Operation, rewriter: Rewriter) -> Value | None:
    """The fused form of a product, with nothing in it yet."""
    spec = node.output.spec
    is_empty = any(0 in value.spec.shape for value in (*node.inputs, node.output))
    if spec.dtype is not float32 or is_empty or (node.op is MATMUL and spec.ndim > 2):
        return None
    if not known(spec.shape[1]):  # its bias of zeros would be made anew in every run
        return None
    bias = node.inputs[2:] or [
        rewriter.apply(FULL, shape=spec.shape[1:2], value=0.0, dtype=float32, device=spec.device)
    ]
    attrs = node.attrs | {"activation": None, "packs_once": False}
    return rewriter.remake(node, FUSED[node.op], *node.inputs[:2], *bias, **attrs)


def _add(node: Operation, value: Value, addend: Value, rewriter: Rewriter) -> Value | None:
    product = open_product(value, rewriter)
    if product is None or value.spec != node.output.spec:
        return None
    if product.is_stable and not addend.node.is_stable:
        return None  # the product is computed once, and would then be at every run
    x, weight, bias, *settings = product.inputs[: own_inputs(product)]
    residual = product.inputs[own_inputs(product) :]
    rank, axis = value.spec.ndim, channel_axis(product, value)
    by_channel = tuple(size if i == axis else 1 for i, size in enumerate(value.spec.shape))
    shape = (1,) * (rank - addend.spec.ndim) + addend.spec.shape
    if shape == by_channel and (addend.node.is_stable or shape != value.spec.shape):
        vector = rewriter.shaped_like(bias, addend)
        is_zero = (filled := made_by(bias, FULL)) and filled.attrs["value"] == 0
        bias = vector if is_zero else rewriter.apply(ADD, bias, vector)
    elif shape == value.spec.shape and not residual:
        residual = (rewriter.shaped_like(product.output, addend),)
    else:
        return None
    inputs = x, weight, bias, *settings, *residual
    return rewriter.remake(product, product.op, *inputs, **product.attrs)
