"""Joining a depthwise convolution with the 1x1 convolution before it and the mean after it.

The expanded tensor of an inverted residual block, which is its largest, then never leaves the
cache, and squeeze-and-excite does not read the result again.
"""

from __future__ import annotations

from math import prod

from wingrad.core.dim import known
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.fusion import is_native_image, is_pointwise
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.creation import FULL
from wingrad.ops.elementwise import DIV
from wingrad.ops.fused import FUSED_CONV, FUSED_DEPTHWISE
from wingrad.ops.pooling import AVG_POOL
from wingrad.ops.reductions import SUM

_DEEPEST_EXPANSION = 256  # a deeper product waits for arithmetic, and has faster ways to do it
_WIDEST_REACH = 16  # where the parts of an image meet, this many pixels are expanded twice


def fuse_depthwise(program: Program) -> bool:
    squeezed = {n.inputs[0] for n in program.nodes if isinstance(n, Operation) and _squeezes(n)}

    def rule(node: Operation, rewriter: Rewriter) -> Value | None:
        if node.op is FUSED_CONV:
            return _joined(node, node.output in squeezed, rewriter)
        block = made_by(node.inputs[0], FUSED_DEPTHWISE)
        return _from_sums(node, block, rewriter) if block and _squeezes(node) else None

    return rewrite(program, rule, {FUSED_CONV, SUM, AVG_POOL})


def _squeezes(node: Operation) -> bool:
    """Whether it is the sum or the mean of each channel's pixels."""
    if node.op not in (SUM, AVG_POOL):
        return False
    size = node.inputs[0].spec.shape[2:]
    if node.op is SUM:
        return bool(size) and sorted(node.attrs["axes"]) == [*range(2, 2 + len(size))]
    window = node.attrs["window"]
    return bool(window.kernel == size and set(window.padding) == {(0, 0)})


def _is_simple(conv: Operation) -> bool:
    """Whether it has kept weights, and neither a residual nor other operands."""
    is_planar = is_native_image(conv.output) and conv.output.spec.ndim <= 4
    return is_planar and len(conv.inputs) == 3 and conv.attrs["packs_once"]


def _joined(conv: Operation, with_sums: bool, rewriter: Rewriter) -> Value | None:
    x, weight, bias, *_ = conv.inputs
    geometry, shape = conv.attrs["geometry"], weight.spec.shape
    if not (_is_simple(conv) and known(*shape) and shape[:2] == (geometry.groups, 1) != (1, 1)):
        return None
    first = _expansion(x, rewriter) if max(geometry.reach(shape[2:])) <= _WIDEST_REACH else None
    if not (first or with_sums):
        return None
    x, *expansion = first.inputs if first else [x]
    attrs = {
        "geometry": geometry,
        "activation": conv.attrs["activation"],
        "expansion_activation": first and first.attrs["activation"],
        "with_sums": with_sums,
    }
    return rewriter.remake(conv, FUSED_DEPTHWISE, x, weight, bias, *expansion, **attrs)


def _expansion(value: Value, rewriter: Rewriter) -> Operation | None:
    conv = made_by(value, FUSED_CONV)
    if conv is None or rewriter.uses[value] != 1 or not (_is_simple(conv) and is_pointwise(conv)):
        return None
    return conv if conv.inputs[1].spec.shape[1] <= _DEEPEST_EXPANSION else None


def _from_sums(node: Operation, block: Operation, rewriter: Rewriter) -> Value:
    (y, sums), (_, dtype, device) = block.outputs, node.output.spec
    if node.op is SUM:
        return sums
    count = rewriter.apply(FULL, shape=(), value=prod(y.spec.shape[2:]), dtype=dtype, device=device)
    return rewriter.remake(node, DIV, sums, count)
