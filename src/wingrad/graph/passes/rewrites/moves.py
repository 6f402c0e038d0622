"""Removing moves that change nothing, and merging those that follow one another."""

from __future__ import annotations

from itertools import zip_longest

import numpy as np

from wingrad.core.dim import known
from wingrad.core.dtype import int64
from wingrad.graph.ir import Value
from wingrad.graph.passes.patterns import Match, Row, op, var
from wingrad.graph.passes.rewrites.shapes import swapping_last_two
from wingrad.ops.cast import CAST, CLONE
from wingrad.ops.convolution import CONV
from wingrad.ops.joining import CAT
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE, SUM_TO_SIZE
from wingrad.ops.padding import PAD
from wingrad.ops.slicing import SLICE, WHOLE, Span

x = var("x")
# Each of these does nothing where its output has the shape and dtype of its only input.
_SHAPING = (CAST, CAT, CLONE, EXPAND, PAD, RESHAPE, SUM_TO_SIZE)


def _is_idle(value: Value) -> bool:
    return value.spec == value.node.inputs[0].spec


def _unless_reversed(match: Match) -> Value | None:
    is_forward = all(isinstance(item, Span) and item.step == 1 for item in match.key)
    return match.x if is_forward else None


def _unless_permuted(match: Match) -> Value | None:
    return match.x if list(match.axes) == sorted(match.axes) else None


def _cast_and_back(match: Match) -> Value | None:
    own, other = match.x.spec.dtype, match.root.inputs[0].spec.dtype
    # NumPy counts a cast from int64 to float64 as safe, although it rounds.
    return match.x if own is not int64 and np.can_cast(own.numpy, other.numpy) else None


def _one_permute(match: Match) -> Value:
    return match.remake(match.root, match.x, axes=tuple(match.first[i] for i in match.second))


def _one_slice(match: Match) -> Value | None:
    """Exporters slice one axis at a time."""
    pairs = list(zip_longest(match.first, match.second, fillvalue=WHOLE))
    if not all(WHOLE in pair and all(isinstance(item, Span) for item in pair) for pair in pairs):
        return None
    return match.remake(match.root, match.x, key=tuple(b if a == WHOLE else a for a, b in pairs))


def _transpose_last(match: Match) -> Value | None:
    """An exporter transposes a batch of matrices between two reshapes, which so come to meet."""
    source, shape = match.x.spec.shape, match.spec.shape
    if match.axes != swapping_last_two(len(source)) or source[-2:] != shape[-2:][::-1]:
        return None
    matrices = match.reshaped(match.x, (*shape[:-2], *source[-2:]))
    return match.replace(PERMUTE, matrices, axes=swapping_last_two(match.spec.ndim))


_MOST_STACKED = 4  # each piece takes nodes of its own
_STACK = op(RESHAPE, op(CAT, axis=var("axis")).named("joined")).named("stack")


def _stack_in_order(match: Match) -> Value | None:
    """One copy in place of two, as for the gradient of a joint projection of attention's inputs."""
    pieces, axis = match.joined.node.inputs, match.axis
    shape = pieces[0].spec.shape
    is_stack = match.stack.spec.shape == (*shape[:axis], len(pieces), *shape[axis:])
    if not is_stack or pieces[_MOST_STACKED:] or any(piece.spec.shape != shape for piece in pieces):
        return None
    thin = [match.reshaped(piece, (*shape[:axis], 1, *shape[axis:])) for piece in pieces]
    turned = [match.apply(PERMUTE, piece, axes=match.axes) for piece in thin]
    return match.remake(match.root, match.apply(CAT, *turned, axis=match.axes.index(axis)))


# Only a convolution pads with zeros. A max-pool's padding never wins, and a zero may.
_PADDED = op(PAD, x, padding=var("padding"), mode="constant", value=0)
_IMAGE = _PADDED | op(PERMUTE, _PADDED, axes=var("axes"))


def _pad_in_convolution(match: Match) -> Value | None:
    axes, geometry = match.get("axes"), match.root.attrs["geometry"]
    padding = tuple(match.padding[axis] for axis in axes) if axes else match.padding
    if padding[:2] != ((0, 0), (0, 0)) or not known(*sum(padding, ())) or 0 in match.x.spec.shape:
        return None
    pairs = zip(padding[2:], geometry.padding, strict=True)
    geometry = geometry._replace(padding=tuple((a + c, b + d) for (a, b), (c, d) in pairs))
    image = match.apply(PERMUTE, match.x, axes=axes) if axes else match.x
    return match.remake(match.root, image, *match.root.inputs[1:], geometry=geometry)


ROWS = [
    Row(pattern, replacement, shares=True)
    for pattern, replacement in (
        (op(_SHAPING, x).where(_is_idle), lambda m: m.x),
        (op(SLICE, x, key=var("key")).where(_is_idle), _unless_reversed),
        (op(PERMUTE, x, axes=var("axes")).where(_is_idle), _unless_permuted),
        (op(CAST, op(CAST, x)), _cast_and_back),
        (op(RESHAPE, op(RESHAPE, x)), lambda m: m.remake(m.root, m.x)),
        (op(EXPAND, op(EXPAND, x)), lambda m: m.remake(m.root, m.x)),
        (op(PERMUTE, op(PERMUTE, x, axes=var("first")), axes=var("second")), _one_permute),
        (op(SLICE, op(SLICE, x, key=var("first")), key=var("second")), _one_slice),
        (op(RESHAPE, op(PERMUTE, op(RESHAPE).named("x"), axes=var("axes"))), _transpose_last),
        (op(CONV, _IMAGE, var("weight")), _pad_in_convolution),
        (op(CONV, _IMAGE, var("weight"), var("bias")), _pad_in_convolution),
    )
]
ROWS.append(Row(op(RESHAPE, op(PERMUTE, _STACK, axes=var("axes"))), _stack_in_order))
