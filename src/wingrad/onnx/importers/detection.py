"""Non-maximum suppression. Its result is a list of choices, so it has no gradient."""

from __future__ import annotations

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ShapeError
from wingrad.onnx.numbers import number, numbers
from wingrad.onnx.registry import importer
from wingrad.ops.elementwise import maximum, minimum
from wingrad.ops.joining import stack


@importer("NonMaxSuppression", settings=(3, 4))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Rows of (image, class, box), with the best boxes of a class first."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            f"the boxes {boxes.shape} and the scores {scores.shape} must be (batch, boxes, 4) and "
            "(batch, classes, boxes)"
        )
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = _values(stack([minimum(first, second), maximum(first, second)], 1))
    ratings = _values(scores)
    limit, overlap = (0 if each is None else number(each) for each in (most, iou_threshold))
    least = -np.inf if score_threshold is None else number(score_threshold)
    rows = []
    for image, label in np.ndindex(ratings.shape[:2]):
        rating = ratings[image, label]
        candidates = np.flatnonzero(rating > least)
        ranked = candidates[np.argsort(-rating[candidates], stable=True)]
        rows += [(image, label, box) for box in _survivors(corners[image], ranked, limit, overlap)]
    return from_array(np.array(rows, np.int64).reshape(-1, 3))


def _values(tensor: Tensor) -> Array:
    return np.array(numbers(tensor), tensor.dtype.numpy).reshape(tensor.shape)


def _survivors(corners: Array, ranked: Array, limit: int, overlap: float) -> list[int]:
    low, high = corners
    areas, chosen = (high - low).prod(1), list[int]()
    while ranked.size and len(chosen) < limit:
        best, ranked = ranked[0], ranked[1:]
        chosen.append(best)
        sides = np.minimum(high[best], high[ranked]) - np.maximum(low[best], low[ranked])
        shared = sides.clip(min=0).prod(1)
        union = areas[best] + areas[ranked] - shared
        ranked = ranked[shared / np.where(union > 0, union, 1) <= overlap]
    return chosen
