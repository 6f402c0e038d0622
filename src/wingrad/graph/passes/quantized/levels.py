"""What a graph tells about its quantised tensors before it runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from wingrad.core.dtype import float32
from wingrad.core.op import Op
from wingrad.graph.ir import Constant, Operation, Value, made_by
from wingrad.graph.passes.patterns import number_of
from wingrad.graph.passes.rewriting import Rewriter
from wingrad.ops.fused_integer import Levels
from wingrad.ops.quantization import BYTES, DEQUANTIZE, limits_of

# Between these, no level's number overflows or loses digits, so it rounds to that level again.
_LEAST_SCALE, _MOST_SCALE = 1e-35, 1e35


def dequantized(value: Value) -> Operation | None:
    """The node that makes `value` in float32 out of 8-bit levels of the same shape."""
    node = made_by(value, DEQUANTIZE)
    if node is None or value.spec.dtype is not float32:
        return None
    levels = node.inputs[0].spec
    return node if levels.dtype in BYTES and levels.shape == value.spec.shape else None


def is_per_tensor(node: Operation) -> bool:
    """Whether a QUANTIZE or a DEQUANTIZE has one scale and one zero point."""
    return not any(each.spec.shape for each in node.inputs[1:])


def levels_of(node: Operation | None) -> Levels | None:
    """Those of a QUANTIZE or a DEQUANTIZE, if they have 8 bits and are constants of the graph."""
    if node is None or not is_per_tensor(node):
        return None
    _, scale, zero_point = node.inputs
    step, zero, dtype = number_of(scale), number_of(zero_point), zero_point.spec.dtype
    if dtype not in BYTES or scale.spec.dtype is not float32:
        return None
    if type(step) is not float or type(zero) is not int or not _LEAST_SCALE < step < _MOST_SCALE:
        return None
    return Levels(dtype, step, zero, *limits_of(dtype))


def folded(rewriter: Rewriter, op: Op, /, *inputs: Value, **attrs: Any) -> Value:
    """`rewriter.apply`, but constants give a constant, which later rules can read."""
    arrays = [value.node.array for value in inputs if isinstance(value.node, Constant)]
    if len(arrays) < len(inputs):
        return rewriter.apply(op, *inputs, **attrs)
    (result,) = Operation(rewriter.origin, op, inputs, attrs).compute(arrays)
    return rewriter.constant(np.array(result, order="C"))
