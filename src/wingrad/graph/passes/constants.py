"""Computing now what depends on constants alone."""

from __future__ import annotations

from math import prod

from wingrad.core.device import CPU
from wingrad.errors import WingradError
from wingrad.graph.ir import SMALL_CONSTANT, Constant, Operation, Value
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program, blame


def fold_constants(program: Program) -> bool:
    return rewrite(program, _fold)


def _fold(node: Operation, rewriter: Rewriter) -> list[Value] | None:
    arrays = [value.node.array for value in node.inputs if isinstance(value.node, Constant)]
    # The executor computes a large one, or one on a GPU, once too, and programs share it.
    is_large = any(prod(value.spec.shape) > SMALL_CONSTANT for value in node.outputs)
    is_known = len(arrays) == len(node.inputs) and not node.communicates
    if not is_known or is_large or node.output.spec.device != CPU:
        return None
    try:
        return [rewriter.add(Constant(node.origin, array)).output for array in node.compute(arrays)]
    except WingradError as error:
        raise blame(node, error) from None
