"""Operators that change a shape, or cut, join, repeat and pad tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from wingrad.core.dim import (
    deferred,
    depends_on_data,
    differ,
    equal,
    is_assuming,
    known,
    require,
    suppose,
)
from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape, broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, IndexingError, ShapeError
from wingrad.onnx import numbers
from wingrad.onnx.aligning import aligned_shapes
from wingrad.onnx.numbers import integers, number
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.ops import padding
from wingrad.ops.creation import arange
from wingrad.ops.joining import cat
from wingrad.ops.movement import RESHAPE, pixel_shuffle, pixel_unshuffle
from wingrad.ops.sizes import below, distinct_axes, existing_axis, require_sizes
from wingrad.ops.slicing import SLICE, WHOLE, Span

_OPEN_END = 2**31 - 1  # exporters write this or more for "to the end"
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@importer("Reshape", settings=(1,))
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = list(numbers.sizes(shape))
    if not allowzero:
        if 0 in wanted[x.ndim :]:
            raise ShapeError(
                f"a 0 in {tuple(wanted)} copies a size that the shape {x.shape} does not have"
            )
        wanted[: x.ndim] = map(_copied, wanted, x.shape)
    if not all(known(size) or _is_size(size) for size in wanted):  # any of them may be the -1
        sizes = [deferred(_resolved, axis, x.numel(), *wanted) for axis in range(len(wanted))]
        return x.reshape(sizes)
    return x.reshape(wanted)


def _is_size(size: int) -> bool:
    """Without a call to answer for, as in an export, what follows from shapes is taken for one."""
    is_trusted = not (is_assuming() or depends_on_data(size))
    return is_trusted or numbers.is_size(size) or suppose(operator.ge, size, 0)


def _copied(size: int, own: int) -> int:
    """A 0 stands for the input's size on that axis."""
    is_trusted = not (is_assuming() or depends_on_data(size))
    if known(size) or size == own or is_trusted or suppose(operator.ne, size, 0):
        return own if size == 0 else size
    return deferred(_either, size, own)  # type: ignore[no-any-return]


def _either(size: int, own: int) -> int:
    return size or own


def _resolved(axis: int, count: int, *shape: int) -> int:
    others = prod(size for size in shape if size != -1)
    if min(shape) < -1 or shape.count(-1) > 1 or (-1 in shape and not others):
        raise ShapeError(f"the shape {shape} cannot hold {count} elements")
    return count // others if shape[axis] == -1 else shape[axis]


@importer("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.ndim:
        raise IndexingError(f"axis={axis} is out of range for the shape {x.shape}")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@importer("Squeeze")
def squeeze(x: Tensor, axes_input: Tensor | None = None, *, axes: Shape = ()) -> Tensor:
    dropped = distinct_axes(integers(axes_input, axes), x.ndim)
    if not dropped:
        return x.reshape([size for size in x.shape if not _is_one(size)])
    if not x.ndim or any(differ(x.shape[axis], 1) for axis in dropped):
        raise ShapeError(f"the axes {dropped} of the shape {x.shape} must have the size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def _is_one(size: int) -> bool:
    return equal(size, 1) if is_assuming() else size == 1


@importer("Unsqueeze")
def unsqueeze(x: Tensor, axes_input: Tensor | None = None, *, axes: Shape = ()) -> Tensor:
    added, sizes = integers(axes_input, axes), list(x.shape)
    for axis in sorted(distinct_axes(added, x.ndim + len(added))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@importer("Transpose")
def transpose(x: Tensor, *, perm: Shape | None = None) -> Tensor:
    return x.T if perm is None else x.permute(perm)


@importer("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    return cat(tensors, axis)


@importer("Split")
def split(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    split: Shape = (),
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    sizes, total = numbers.sizes(lengths, split), x.shape[existing_axis("Split", axis, x.ndim)]
    if (count := len(sizes) or num_outputs or outputs) != outputs:
        raise ArgumentError(f"{count} pieces do not match the node's {outputs} outputs")
    if not sizes:
        # Only `num_outputs` allows a shorter last piece.
        size = (total + count - 1) // count
        sizes = (*[size] * (count - 1), total - size * (count - 1) if num_outputs else size)
    return x.split(sizes, axis)


@importer("Slice")
def slice_(
    x: Tensor,
    starts_input: Tensor | None = None,
    ends_input: Tensor | None = None,
    axes_input: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    starts: Shape = (),
    ends: Shape = (),
    axes: Shape = (),
) -> Tensor:
    starts, ends = numbers.sizes(starts_input, starts), numbers.sizes(ends_input, ends)
    axes = distinct_axes(integers(axes_input, axes) or range(len(starts)), x.ndim)
    strides = integers(steps) or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(strides) <= x.ndim or 0 in strides:
        raise ArgumentError(
            f"the starts {starts}, ends {ends} and steps {strides} need one entry for each of the "
            f"axes {axes} of the shape {x.shape}, and no step may be 0"
        )
    key, lengths = [WHOLE] * x.ndim, {}
    for axis, start, end, step in zip(axes, starts, ends, strides, strict=True):
        key[axis] = _span(x.shape[axis], start, end, step)
        if key[axis] != WHOLE and step > 0 and not known(x.shape[axis], start, end):
            lengths[axis] = _length(x.shape[axis], key[axis])
    result = apply(SLICE, x, key=tuple(key))
    shape = tuple(
        size if lengths.get(i) is None else lengths[i] for i, size in enumerate(result.shape)
    )
    return _with_shape(result, shape)


def _with_shape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """`x`, with its sizes written more simply, so that those that are equal look so."""
    return x if tuple(shape) == x.shape else apply(RESHAPE, x, shape=tuple(shape))


def _length(size: int, span: Span) -> int | None:
    """That of a slice as a polynomial, under the guard that it lies within its axis."""
    start = 0 if span.start is None else span.start
    end = size if span.stop is None else span.stop
    first, last = (at + size if suppose(operator.lt, at, 0) else at for at in (start, end))
    last = size if suppose(operator.gt, last, size) else last
    return (
        (last - first + span.step - 1) // span.step
        if suppose(_rise, 0, first, last, size)
        else None
    )


def _rise(*positions: int) -> bool:
    return list(positions) == sorted(positions)


def _span(size: int, start: int, end: int, step: int) -> Span:
    if below(step, 0):
        # From before the first element Python takes nothing, and ONNX that element.
        is_last = start == -1 or not (is_assuming() or known(size, start))
        return Span(start if is_last else deferred(_not_before, start, size), end, step)
    is_open = end == size or (known(end) and end >= _OPEN_END and not below(end, size))
    return Span(None if start == 0 else start, None if is_open else end, step)


def _not_before(start: int, size: int) -> int:
    return 0 if start < -size else start


@importer("Expand", settings=(1,))
def expand(x: Tensor, shape: Tensor) -> Tensor:
    own, wanted = aligned_shapes(x.shape, numbers.sizes(shape))
    sizes = broadcast_shapes(own, wanted)
    for size, asked in zip(sizes[::-1], wanted[::-1], strict=False):
        if known(size) and not known(asked):  # no op will see that Dim
            require(_stretches, asked, size)
    require_sizes(sizes)
    require_size(sizes, x.dtype)
    return x.expand(sizes)


def _stretches(size: int, to: int) -> Literal[True]:
    broadcast_shapes((size,), (to,))
    return True


@importer("Tile", settings=(1,))
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = numbers.sizes(repeats)
    if len(counts) != x.ndim:
        raise ShapeError(f"the repeats {counts} need one entry for each size in {x.shape}")
    require_size([size * count for size, count in zip(x.shape, counts, strict=True)], x.dtype)
    return x.tile(counts)


@importer("Pad", settings=(1,))
def pad(
    x: Tensor,
    pads_input: Tensor | None = None,
    constant: Tensor | None = None,
    axes_input: Tensor | None = None,
    *,
    pads: Shape = (),
    value: float = 0.0,
    mode: str = "constant",
) -> Tensor:
    if mode not in _PAD_MODES:
        unsupported("mode", mode)
    if pads_input is not None:
        pads = numbers.folded(pads_input) or integers(pads_input)
    axes = distinct_axes(integers(axes_input, range(x.ndim)), x.ndim)
    if len(pads) != 2 * len(axes) or len(axes) > x.ndim:
        raise ShapeError(f"the pads {pads} need two entries for each of the axes {axes}")
    pairs = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        pairs[axis] = before, after
    shape = [sum(pair, size) for size, pair in zip(x.shape, pairs, strict=True)]
    require_size(shape, x.dtype)
    sizes = [x.shape[axis] for axis in axes] * 2
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    if mode == "constant":
        fill = value if constant is None or constant.numel() == 0 else number(constant)
        if any(_less(n, 0) and _less(size + n, 0) for n, size in zip(pads, sizes, strict=True)):
            return x.new_full(shape, fill)  # one side crops into the other side's padding
        return _with_shape(padding.pad(x, amounts, value=fill), shape)
    padded = [(n, size) for n, size in zip(pads, sizes, strict=True) if n != 0 or known(size)]
    if not any(_less(n, 0) or _less(size, n + 1) for n, size in padded):
        return _with_shape(padding.pad(x, amounts, _PAD_MODES[mode]), shape)
    for axis, pair in enumerate(pairs):
        if pair != (0, 0):
            x = x.index_select(axis, _padded_positions(int(x.shape[axis]), *pair, mode))
    return x


def _less(size: int, limit: int) -> bool:
    """Without a call to answer for, the usual case is taken on trust."""
    if numbers.is_size(size - limit):
        return False
    return size < limit if is_assuming() else below(size, limit)


def _padded_positions(size: int, before: int, after: int, mode: str) -> Tensor:
    """Unlike PyTorch, ONNX crops before it pads, and may pad by more than there is."""
    first = max(-before, 0)
    kept = size - first - max(-after, 0)
    if kept < 1:
        raise ShapeError(f"the pads {before, after} leave none of {size} entries to repeat")
    positions = arange(-max(before, 0), kept + max(after, 0))
    if mode == "wrap":
        return first + positions % kept
    if mode == "edge" or kept == 1:
        return first + positions.clamp(0, kept - 1)
    last = kept - 1
    return first + last - (positions % (2 * last) - last).abs()


@importer("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonal = 0 if k is None else numbers.sizes(k.reshape(()))[0]
    return x.triu(diagonal) if upper else x.tril(diagonal)


def _require_blocks(x: Tensor, mode: str, blocksize: int, multiples: Shape) -> None:
    if mode not in ("DCR", "CRD"):
        unsupported("mode", mode)
    if blocksize < 1:
        unsupported("blocksize", blocksize)
    if x.ndim != 4 or any(differ(n % m, 0) for n, m in zip(x.shape[1:], multiples, strict=True)):
        raise ShapeError(
            f"the shape {x.shape} must be (batch, channels, height, width), with the last three "
            f"multiples of {multiples}"
        )


@importer("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, mode, blocksize, (blocksize**2, 1, 1))
    if mode == "CRD":
        return pixel_shuffle(x, blocksize)
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).permute(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@importer("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, mode, blocksize, (1, blocksize, blocksize))
    if mode == "CRD":
        return pixel_unshuffle(x, blocksize)
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    return blocks.permute(0, 3, 5, 1, 2, 4).reshape(batch, channels * blocksize**2, rows, columns)
