"""Keeping images channels-last.

Convolution and pooling read and write that order, and elementwise ops keep the order of their
inputs. A kernel converts what reaches it in another order; where several would convert the same
value, one node here does it for them all.
"""

from __future__ import annotations

from collections import Counter

from wingrad.core.op import Writer
from wingrad.graph.ir import Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.graph.running.memory import VIEWS
from wingrad.ops.batch_norm import (
    BATCH_NORM,
    BATCH_NORM_TRAINING,
    BATCH_STATISTICS,
    CHANNEL_AFFINE,
    CHANNEL_SUMS,
)
from wingrad.ops.convolution import CONV_TRANSPOSE, CONV_WEIGHT_GRAD
from wingrad.ops.fused import CHANNELS_LAST, FUSED
from wingrad.ops.joining import SPLIT
from wingrad.ops.slicing import SLICE

_ALSO_CHANNELS_LAST = frozenset(
    {
        BATCH_NORM,
        BATCH_NORM_TRAINING,
        BATCH_STATISTICS,
        CHANNEL_AFFINE,
        CHANNEL_SUMS,
        CONV_TRANSPOSE,
        CONV_WEIGHT_GRAD,
    }
)
_REORDERING = VIEWS - {SLICE, SPLIT}
_WEIGHTED = frozenset({CONV_TRANSPOSE, *FUSED, *FUSED.values()})


def propagate_channels_last(program: Program) -> bool:
    channels_last: set[Value] = set()
    conversions: Counter[Value] = Counter()
    for node in program.nodes:
        if not isinstance(node, Operation) or node.is_stable:
            continue
        if images := _images_read_by(node):
            conversions.update(value for value in images if value not in channels_last)
            channels_last.update(node.outputs)
        elif node.op not in _REORDERING and not channels_last.isdisjoint(node.inputs):
            channels_last.update(node.outputs)

    converted: dict[Value, Value] = {}

    def convert(node: Operation, rewriter: Rewriter) -> None:
        shared = [value for value in _images_read_by(node) if conversions[value] > 1]
        for value in shared:
            if value not in converted:
                converted[value] = rewriter.apply(CHANNELS_LAST, value)
        node.inputs = tuple(converted[v] if v in shared else v for v in node.inputs)

    rewrite(program, convert)
    return bool(converted)


def _images_read_by(node: Operation) -> list[Value]:
    """The inputs that the node's kernel needs channels-last."""
    if not (node.op in _ALSO_CHANNELS_LAST or isinstance(node.plan().kernel, Writer)):
        return []
    inputs = [v for i, v in enumerate(node.inputs) if i != 1 or node.op not in _WEIGHTED]
    return [value for value in inputs if value.spec.ndim > 2 and value.spec.shape[1] > 1]
