"""Non-maximum suppression, and pooling within boxes."""

from __future__ import annotations

from typing import Any

from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.dtype import int64
from wingrad.core.spec import Spec
from wingrad.ops.cast import CAST
from wingrad.ops.detection import NMS, ROI_ALIGN, BoxPooling


@native(NMS, takes_empty=True)
def _nms(
    launches: Launches,
    boxes: View,
    scores: View,
    *,
    limit: int,
    overlap: float,
    least: float,
    is_centred: bool,
) -> list[View]:
    results = [launches.result(index=index) for index in range(2)]
    settings = limit, overlap, least, is_centred
    launches.add("suppress_boxes", launches.dense(scores), launches.dense(boxes), settings, results)
    return results


def _can_pool(x: Spec, *_: Spec, **__: Any) -> bool:
    return are_floats(x)


@native(ROI_ALIGN, accepts=_can_pool, takes_empty=True)
def _roi_align(
    launches: Launches, x: View, boxes: View, images: View, *, pooling: BoxPooling
) -> View:
    numbers = images if images.dtype is int64 else launches.apply(CAST, images, dtype=int64)
    operands = launches.images(x), launches.dense(boxes), launches.dense(numbers)
    settings = pooling.samples, pooling.scale, pooling.is_centred, pooling.mode == "max"
    launches.add("roi_align", y := launches.result(), operands, settings)
    return y
