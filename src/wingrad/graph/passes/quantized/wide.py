"""Levels of 16 bits. No kernel reads them, but float32 holds each exactly."""

from __future__ import annotations

from wingrad.core.dtype import float32
from wingrad.core.tensor import Tensor
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.expansion import inlined
from wingrad.graph.passes.patterns import number_of
from wingrad.graph.passes.rewriting import Rewriter
from wingrad.ops.quantization import QUANTIZE, limits_of


def round_in_floats(node: Operation, rewriter: Rewriter) -> list[Value] | None:
    """A DEQUANTIZE of a QUANTIZE becomes float arithmetic, which fuses with its neighbours."""
    source = made_by(node.inputs[0], QUANTIZE)
    if source is None or source.output.spec.dtype.itemsize != 2:
        return None
    inputs = [*source.inputs[:2], node.inputs[1]]
    zero_in, zero_out = number_of(source.inputs[2]), number_of(node.inputs[2])
    if type(zero_in) is not int or type(zero_out) is not int:
        return None
    if any(value.spec != node.output.spec.with_shape(value.spec.shape) for value in inputs):
        return None
    if node.output.spec != inputs[0].spec.with_dtype(float32):
        return None
    lowest, highest = limits_of(source.output.spec.dtype)

    def rounded(x: Tensor, scale_in: Tensor, scale_out: Tensor) -> Tensor:
        levels = (x / scale_in).round() + zero_in
        return (levels.where(levels > lowest, lowest).clamp(max=highest) - zero_out) * scale_out

    return inlined(rounded, inputs, rewriter)
