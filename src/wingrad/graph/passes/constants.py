"""Computing now what depends on constants alone."""

from __future__ import annotations

from math import prod

from wingrad.backends.cpu.runtime import without_bfloat16
from wingrad.core.device import CPU
from wingrad.core.dim import known
from wingrad.errors import WingradError
from wingrad.graph.ir import SMALL_CONSTANT, Constant, Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program, blame
from wingrad.ops.quantization import DEQUANTIZE


def fold_constants(program: Program) -> bool:
    return rewrite(program, _fold)


def _fold(node: Operation, rewriter: Rewriter) -> list[Value] | None:
    if not node.is_stable:  # it reads an input, follows the sizes of a run, or communicates
        return None
    if node.op is DEQUANTIZE and prod(node.output.spec.shape) > 1:  # a product may take the levels
        return None
    arrays = [value.node.array for value in node.inputs if isinstance(value.node, Constant)]
    if len(arrays) < len(node.inputs) or not all(map(_is_small, node.outputs)):
        return None
    try:
        with without_bfloat16():
            results = node.compute(arrays)
    except WingradError as error:
        raise blame(node, error) from None
    return [*map(rewriter.constant, results)]


def _is_small(value: Value) -> bool:
    """The executor computes a large value, or one on a GPU, once too, and programs share it."""
    shape = value.spec.shape
    return value.spec.device == CPU and known(*shape) and prod(shape) <= SMALL_CONSTANT
