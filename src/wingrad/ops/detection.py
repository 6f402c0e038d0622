"""The two ops of object detectors: non-maximum suppression, and pooling within boxes."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.device_array import on_host
from wingrad.core.dim import deferred, differ, known
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import Kind, int64
from wingrad.core.mode import Symbol
from wingrad.core.op import Array, Kernel, Op
from wingrad.core.spec import Shape, Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.cast import TRANSFER
from wingrad.ops.counting import read_sizes
from wingrad.ops.creation import arange
from wingrad.ops.elementwise import maximum, where
from wingrad.ops.joining import cat
from wingrad.ops.movement import RESHAPE
from wingrad.ops.slicing import SLICE, Span

_MOST_SAMPLES = 1 << 30  # of all channels and boxes at once


def _has_shape(x: Spec, *shape: int) -> bool:
    return x.ndim == len(shape) and not any(map(differ, x.shape, shape))


def _infer_nms(boxes: Spec, scores: Spec, *, limit: int, **_: Any) -> list[Spec]:
    if scores.ndim != 3 or not _has_shape(boxes, scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            f"the boxes {boxes.shape} and the scores {scores.shape} must be (batch, boxes, 4) and "
            "(batch, classes, boxes)"
        )
    batch, classes, count = scores.shape
    most = batch * classes * deferred(min, count, deferred(max, limit, 0))
    return [Spec((most, 3), int64, boxes.device), Spec((), int64, boxes.device)]


def _nms(
    boxes: Array, scores: Array, *, limit: int, overlap: float, least: float, is_centred: bool
) -> list[Array]:
    first, second = boxes[..., :2], boxes[..., 2:]
    if is_centred:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    chosen = []
    for image, label in np.ndindex(scores.shape[:2]):
        rating = scores[image, label]
        candidates = np.flatnonzero(rating > least)
        ranked = candidates[np.argsort(-rating[candidates], stable=True)]
        survivors = _survivors(lows[image], highs[image], ranked, limit, overlap)
        chosen += [(image, label, box) for box in survivors]
    rows = np.zeros((prod(scores.shape[:2]) * min(scores.shape[2], max(limit, 0)), 3), np.int64)
    rows[: len(chosen)] = np.reshape(chosen, (-1, 3))
    return [rows, np.array(len(chosen), np.int64)]


def _survivors(low: Array, high: Array, ranked: Array, limit: int, overlap: float) -> list[int]:
    areas, chosen = (high - low).prod(1), list[int]()
    while ranked.size and len(chosen) < limit:
        best, ranked = ranked[0], ranked[1:]
        chosen.append(best)
        sides = np.minimum(high[best], high[ranked]) - np.maximum(low[best], low[ranked])
        shared = sides.clip(min=0).prod(1)
        union = areas[best] + areas[ranked] - shared
        ranked = ranked[shared / np.where(union > 0, union, 1) <= overlap]
    return chosen


# It gives rows of (image, class, box) with room for the most that there can be, and their count.
# The other rows are zeros.
NMS = Op("nms", _infer_nms, _nms)


@NMS.kernel("cuda")
def _nms_on_host(boxes: Spec, scores: Spec, **attrs: Any) -> Kernel:
    """Each choice depends on the last, which leaves a GPU little to do."""

    def kernel(*arrays: Array) -> list[Array]:
        results = NMS.reference(*map(on_host, arrays), **attrs)
        return [TRANSFER.reference(result, device=boxes.device) for result in results]

    return kernel


def non_max_suppression(
    boxes: Tensor, scores: Tensor, *, limit: int, overlap: float, least: float, is_centred: bool
) -> Tensor:
    """Rows of (image, class, box), with the best boxes of a class first.

    A class keeps up to `limit` boxes whose scores exceed `least`, and none whose intersection over
    union with a better one exceeds `overlap`. A box is two corners, or its centre and its size.
    """
    options = {"overlap": overlap, "least": least, "is_centred": is_centred}
    rows, found = apply_multi(NMS, boxes, scores, limit=limit, **options)
    (count,) = read_sizes(found)
    return apply(RESHAPE, apply(SLICE, rows, key=(Span(stop=count),)), shape=(count, 3))


class BoxPooling(NamedTuple):
    bins: Shape  # rows and columns
    samples: int  # along each side of a bin; 0 for about one to a pixel
    scale: float  # from the boxes' coordinates to the pixels'
    is_centred: bool  # pixels lie at half coordinates, and a box may be smaller than one
    mode: str  # "avg" or "max"


def _infer_roi_align(x: Spec, boxes: Spec, images: Spec, *, pooling: BoxPooling) -> Spec:
    require_float(x, boxes)
    if images.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"the numbers of the images must be integers, not {images.dtype.name}")
    if x.ndim != 4 or images.ndim != 1 or not _has_shape(boxes, *images.shape, 4):
        raise ShapeError(f"{boxes.shape} and {images.shape} are not boxes in the images {x.shape}")
    return x.with_shape((boxes.shape[0], x.shape[1], *pooling.bins))


def _roi_align(x: Tensor, boxes: Tensor, images: Tensor, *, pooling: BoxPooling) -> Tensor:
    # Sizes that must be equal may have different names.
    images, boxes = images.reshape(boxes.shape[0]), boxes.reshape(boxes.shape[0], 4)
    corners = boxes.flip(1) * pooling.scale - 0.5 * pooling.is_centred  # bottom, right, top, left
    starts, extents = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    steps = (extents if pooling.is_centred else extents.clamp(min=1)) / x.new_tensor(pooling.bins)
    if pooling.samples or boxes.shape[0] == 0:
        most = max(pooling.samples, 1)
        return _pool(x, images, starts, steps, x.new_full((1, 2), most), (most, most), pooling)
    counts = steps.detach().ceil().clamp(0, _MOST_SAMPLES)
    if isinstance(counts._current()._data, Symbol):
        mosts = read_sizes(cat([counts, counts.new_ones(1, 2)]).amax(0).long())
        return _pool(x, images, starts, steps, counts, mosts, pooling)
    # Boxes with as many samples as each other go together, so that none is computed in vain.
    groups = defaultdict(list)
    for box, pair in enumerate(counts.long().clamp(min=1).tolist()):
        groups[tuple(pair)].append(box)
    parts = [
        _pool(x, images[own], starts[own], steps[own], counts[own], pair, pooling)
        for pair, own in groups.items()
    ]
    order = np.concatenate([*groups.values()]).argsort()
    return cat(parts).index_select(0, x.new_tensor(order, dtype=int64))


def _pool(
    x: Tensor,
    images: Tensor,
    starts: Tensor,
    steps: Tensor,
    counts: Tensor,
    most: Shape,
    pooling: BoxPooling,
) -> Tensor:
    """Each box uses as many of the `most` samples along a side of a bin as `counts` says.

    The axes are (box, row, sample in the row, column, sample in the column, channel).
    """
    total = prod((*images.shape, *pooling.bins, *most, x.shape[1]))
    if known(total) and total > _MOST_SAMPLES:
        raise ShapeError(
            f"the samples of these boxes would be {total:,} numbers; the limit is 2**30"
        )
    taps, is_used = [], x.new_ones(()).bool()
    for axis, size in enumerate(x.shape[2:]):
        start, step, count = (t[:, axis, None, None, None, None] for t in (starts, steps, counts))
        later = (1, 1) if axis == 0 else ()
        bins = arange(pooling.bins[axis], dtype=x.dtype, device=x.device).reshape(-1, 1, *later)
        samples = arange(most[axis], dtype=x.dtype, device=x.device).reshape(most[axis], *later)
        position = start + step * (bins + (samples + 0.5) / count.clamp(min=1))
        is_used = is_used & (samples < count)
        taps.append(_neighbours(position, size, samples < count))
    pixels, (height, width) = x.movedim(1, -1).flatten(0, -2), x.shape[2:]
    tops = images.long()[:, None, None, None, None] * height
    terms = (
        _weighted(pixels, (tops + row) * width + column, row_share * column_share)
        for row, row_share in taps[0]
        for column, column_share in taps[1]
    )
    areas = counts.prod(1)[:, None, None, None]
    if pooling.mode == "avg":
        return (reduce(Tensor.add, terms).sum((2, 4)) / areas.clamp(min=1)).movedim(-1, 1)
    # ONNX compares the weighted corners, and does not interpolate.
    largest = where(is_used.unsqueeze(-1), reduce(maximum, terms), -np.inf).amax((2, 4))
    return where(areas > 0, largest, 0).movedim(-1, 1)


def _neighbours(position: Tensor, size: int, is_used: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each position, and their weights. Far outside, those are 0."""
    is_near = (position >= -1) & (position <= size) & is_used
    inside = where(is_near, position, 0).clamp(0, size - 1)
    below = inside.floor()
    after, above = inside - below, (below + 1).clamp(max=size - 1)
    return [(below.long(), (1 - after) * is_near), (above.long(), after * is_near)]


def _weighted(pixels: Tensor, places: Tensor, shares: Tensor) -> Tensor:
    values = pixels.index_select(0, places.flatten()).reshape(*places.shape, pixels.shape[1])
    return values * shares.unsqueeze(-1)


# `boxes` are rows of (left, top, right, bottom), and `images` says which of the batch each is in.
ROI_ALIGN = Composite("roi_align", _roi_align, infer=_infer_roi_align)
