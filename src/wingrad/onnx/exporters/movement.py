"""Reshaping, joining, padding and slicing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wingrad.core.dim import known
from wingrad.core.spec import Shape
from wingrad.onnx.exporters.draft import Draft, NoOnnxForm, Wire, exporter
from wingrad.onnx.exporters.sizes import scalar, vector, zeros
from wingrad.ops.joining import CAT, SPLIT
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE, SUM_TO_SIZE
from wingrad.ops.padding import PAD, Padding
from wingrad.ops.slicing import SLICE, WHOLE, Key, Span

_FAR = 2**63 - 1


def reshaped(g: Draft, x: Wire, shape: Shape, old: Shape = ()) -> Wire:
    """A constant shape serves where 0 can copy each free size from `old`, or -1 stand for it."""
    if 0 in shape:
        return zeros(g, shape, x.dtype)
    free = [axis for axis, size in enumerate(shape) if not known(size)]
    is_copied = all(shape[axis : axis + 1] == old[axis : axis + 1] for axis in free)
    if len(free) > 1 and not is_copied:
        return g.add("Reshape", x, vector(g, shape), allowzero=1)
    wildcard = 0 if len(free) > 1 else -1
    return g.add("Reshape", x, [size if known(size) else wildcard for size in shape])


@exporter(RESHAPE)
def _reshape(g: Draft, x: Wire, *, shape: Shape) -> Wire:
    return reshaped(g, x, shape, x.shape)


@exporter(PERMUTE)
def permuted(g: Draft, x: Wire, axes: Sequence[int]) -> Wire:
    return x if list(axes) == sorted(axes) else g.add("Transpose", x, perm=list(axes))


@exporter(EXPAND)
def expanded(g: Draft, x: Wire, shape: Shape) -> Wire:
    return x if x.shape == shape else g.add("Expand", x, vector(g, shape))


@exporter(SUM_TO_SIZE)
def _sum_to_size(g: Draft, x: Wire, *, shape: Shape) -> Wire:
    aligned = (1,) * (x.ndim - len(shape)) + shape
    if any(not known(new) and new != old for old, new in zip(x.shape, aligned, strict=True)):
        raise NoOnnxForm("to a dynamic size that may be 1")
    axes = [axis for axis, size in enumerate(aligned) if size == 1]
    return reshaped(g, g.add("ReduceSum", x, axes) if axes else x, shape)


@exporter(CAT)
def _cat(g: Draft, *pieces: Wire, axis: int) -> Wire:
    return g.add("Concat", *pieces, axis=axis)


@exporter(SPLIT)
def _split(g: Draft, x: Wire, *, axis: int, sizes: Shape) -> list[Wire]:
    return g.add_multi("Split", [x, vector(g, sizes)], [x.dtype] * len(sizes), axis=axis)


def padded(g: Draft, x: Wire, padding: Padding, value: Any = 0, mode: str = "constant") -> Wire:
    """With a pair for each axis. A negative amount crops."""
    if all(pair == (0, 0) for pair in padding):
        return x
    amounts = vector(g, onnx_pads(padding))
    return g.add("Pad", x, amounts, *([value] if value else []), mode=mode)


def onnx_pads(padding: Padding) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in padding]


@exporter(PAD)
def _pad(g: Draft, x: Wire, *, padding: Padding, mode: str, value: Any) -> Wire:
    if mode != "circular":
        return padded(g, x.widened(), padding, value, "edge" if mode == "replicate" else mode)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, padding, strict=True)):
        if (before, after) != (0, 0):
            last, first = (
                g.add("Slice", x, vector(g, [start]), vector(g, [stop]), [axis])
                for start, stop in ((size - before, size), (0, after))
            )
            x = g.add("Concat", last, x, first, axis=axis)
    return x


def sliced(g: Draft, x: Wire, shape: Shape, key: Key) -> Wire:
    items = list(enumerate(item for item in key if item is not None))
    spans = [
        (*_bounds(item, shape[axis]), axis, item.step)
        for axis, item in items
        if isinstance(item, Span) and item != WHOLE
    ]
    if spans:
        x = g.add("Slice", x, *(vector(g, column) for column in zip(*spans, strict=True)))
    for axis, item in reversed(items):
        if not isinstance(item, Span):
            x = g.add("Gather", x, scalar(g, item), axis=axis)
    kept = [item for item in key if item is None or isinstance(item, Span)]
    added = [axis for axis, item in enumerate(kept) if item is None]
    return g.add("Unsqueeze", x, added) if added else x


def _bounds(span: Span, size: int) -> tuple[int, int]:
    start, stop, step = span
    if known(step) and step < 0:
        if start is not None and known(start, size) and start < -size:
            return 0, 0  # Slice would move this start to the first entry
        return -1 if start is None else start, -_FAR if stop is None else stop
    return 0 if start is None else start, _FAR if stop is None else stop


@exporter(SLICE)
def _slice(g: Draft, x: Wire, *, key: Key) -> Wire:
    return sliced(g, x, x.shape, key)
