"""Removing moves that change nothing, and merging those that follow one another."""

from __future__ import annotations

from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.rewriting import Rewriter, rewrite
from wingrad.graph.program import Program
from wingrad.ops.cast import CAST, CLONE
from wingrad.ops.convolution import CONV
from wingrad.ops.joining import CAT
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE, SUM_TO_SIZE
from wingrad.ops.padding import PAD

# Each of these does nothing where its output has the shape and dtype of its only input.
_MOVES = frozenset({CAST, CAT, CLONE, EXPAND, PAD, RESHAPE, SUM_TO_SIZE})


def simplify(program: Program) -> bool:
    return rewrite(program, _simplify)


def _simplify(node: Operation, rewriter: Rewriter) -> Value | None:
    if node.op in _MOVES and [value.spec for value in node.inputs] == [node.output.spec]:
        return node.inputs[0]
    if node.op is RESHAPE and (earlier := made_by(node.inputs[0], RESHAPE)):
        source = earlier.inputs[0]
        is_undone = source.spec == node.output.spec
        return source if is_undone else rewriter.remake(node, RESHAPE, source, **node.attrs)
    if node.op is PERMUTE and (earlier := made_by(node.inputs[0], PERMUTE)):
        source = earlier.inputs[0]
        axes = tuple(earlier.attrs["axes"][axis] for axis in node.attrs["axes"])
        is_undone = list(axes) == sorted(axes)
        return source if is_undone else rewriter.remake(node, PERMUTE, source, axes=axes)
    # Only a convolution pads with zeros. A max-pool's padding never wins, and a zero may.
    if node.op is CONV and (earlier := made_by(node.inputs[0], PAD)):
        return _pad_in_convolution(node, earlier, rewriter)
    return None


def _pad_in_convolution(conv: Operation, pad: Operation, rewriter: Rewriter) -> Value | None:
    padding, geometry = pad.attrs["padding"], conv.attrs["geometry"]
    is_zeros = pad.attrs["mode"] == "constant" and pad.attrs["value"] == 0
    if not is_zeros or padding[:2] != ((0, 0), (0, 0)) or 0 in pad.inputs[0].spec.shape:
        return None
    axes = zip(padding[2:], geometry.padding, strict=True)
    geometry = geometry._replace(padding=tuple((a + c, b + d) for (a, b), (c, d) in axes))
    return rewriter.remake(conv, CONV, pad.inputs[0], *conv.inputs[1:], geometry=geometry)
