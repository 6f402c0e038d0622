"""Moving and choosing among levels, in place of the floats that they stand for."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.dim import known
from wingrad.core.op import Op
from wingrad.graph.ir import Operation, Value, made_by
from wingrad.graph.passes.fusion import QUANTIZED
from wingrad.graph.passes.quantized.levels import dequantized, folded, is_per_tensor, levels_of
from wingrad.graph.passes.rewrites.shapes import aligned, regrouped
from wingrad.graph.passes.rewriting import Rewriter, Rule
from wingrad.ops.activations import HARDTANH, RELU
from wingrad.ops.joining import CAT, SPLIT
from wingrad.ops.movement import PERMUTE, RESHAPE
from wingrad.ops.padding import PAD
from wingrad.ops.pooling import MAX_POOL
from wingrad.ops.quantization import DEQUANTIZE, QUANTIZE
from wingrad.ops.resize import RESIZE
from wingrad.ops.slicing import SLICE
from wingrad.ops.taking import TAKE

_MOVES = (CAT, MAX_POOL, PAD, PERMUTE, RESHAPE, RESIZE, SLICE, SPLIT, TAKE)


def _attrs_on_levels(move: Operation, conversion: Operation) -> dict[str, object] | None:
    """For the same move on the other side of a QUANTIZE or a DEQUANTIZE, if there is one."""
    attrs = move.attrs
    if move.op is RESIZE and not attrs["sampling"].mode.startswith("nearest"):
        return None
    if move.op is PAD and attrs["mode"] == "constant":
        levels = levels_of(conversion)
        return attrs | {"value": levels.zero_point} if levels and attrs["value"] == 0 else None
    if move.op is MAX_POOL and not (levels_of(conversion) and _has_no_empty_window(move)):
        return None
    return attrs


def _has_no_empty_window(pool: Operation) -> bool:
    """The maximum of padding alone is minus infinity, which no level stands for."""
    window = pool.attrs["window"]
    return all(
        pads == (0, 0) or (dilation == 1 and (not known(*pads, taps) or max(pads) < taps))
        for taps, pads, dilation in zip(window.kernel, window.padding, window.dilation, strict=True)
    )


def _dequantize_last(move: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    count = len(move.inputs) if move.op is CAT else 1
    sources = [source for value in move.inputs[:count] if (source := dequantized(value))]
    if len(sources) < count:
        return None
    first = sources[0]
    # Floats that are computed once stay so. An embedding table is worth keeping in bytes.
    if first.is_stable and not move.is_stable and move.op not in (CAT, TAKE):
        return None
    if not is_per_tensor(first):
        return _with_its_scales(move, first, rewriter) if move.is_stable else None
    if not all(_are_alike(first, each) for each in sources[1:]):
        return None
    if (attrs := _attrs_on_levels(move, first)) is None:
        return None
    levels = [each.inputs[0] for each in sources]
    moved = rewriter.remake(move, move.op, *levels, *move.inputs[count:], **attrs).node
    return [rewriter.remake(first, DEQUANTIZE, each, *first.inputs[1:]) for each in moved.outputs]


def _are_alike(first: Operation, second: Operation) -> bool:
    levels = levels_of(first)
    return first.inputs[1:] == second.inputs[1:] or (bool(levels) and levels == levels_of(second))


def _with_its_scales(move: Operation, source: Operation, rewriter: Rewriter) -> list[Value] | None:
    """For a weight that has a scale for each channel."""
    old, new = source.output.spec.shape, move.output.spec.shape
    levels, *settings = source.inputs
    shapes = [aligned(each.spec.shape, len(old)) for each in settings]
    if move.op is RESHAPE:
        shapes = [shape for each in shapes if (shape := regrouped(each, old, new)) is not None]
    if move.op not in (PERMUTE, RESHAPE) or len(shapes) < len(settings):
        return None
    settings = [
        folded(rewriter, RESHAPE, each, shape=shape)
        for each, shape in zip(settings, shapes, strict=True)
    ]
    if move.op is PERMUTE:
        settings = [folded(rewriter, PERMUTE, each, **move.attrs) for each in settings]
    moved = rewriter.remake(move, move.op, levels, **move.attrs)
    return [rewriter.remake(source, DEQUANTIZE, moved, *settings)]


def quantize_first(node: Operation, rewriter: Rewriter) -> Value | None:
    """A QUANTIZE, with any clamp, goes before a move, where it may meet what made the floats."""
    x = node.inputs[0]
    clamp = made_by(x, RELU, HARDTANH) if rewriter.uses[x] == 1 else None
    x = clamp.inputs[0] if clamp else x
    move = made_by(x, CAT, MAX_POOL, PAD, PERMUTE, RESHAPE, RESIZE, SLICE)
    if move is None or rewriter.uses[x] != 1 or not is_per_tensor(node):
        return None
    if move.op in (MAX_POOL, SLICE) and not _is_free_to_round(move.inputs[0], rewriter):
        return None  # there would be more to round
    if (attrs := _attrs_on_levels(move, node)) is None or (clamp and move.op is PAD):
        return None

    def quantized(value: Value) -> Value:
        value = rewriter.remake(clamp, clamp.op, value, **clamp.attrs) if clamp else value
        return rewriter.remake(node, QUANTIZE, value, *node.inputs[1:])

    return rewriter.remake(move, move.op, *map(quantized, move.inputs), **attrs)


def _is_free_to_round(value: Value, rewriter: Rewriter) -> bool:
    if rewriter.uses[value] != 1:
        return False
    step = made_by(value, HARDTANH, PERMUTE, RELU, RESHAPE, SLICE)
    return _is_free_to_round(step.inputs[0], rewriter) if step else bool(made_by(value, *QUANTIZED))


RULES: dict[Op, Rule] = dict.fromkeys(_MOVES, _dequantize_last)
