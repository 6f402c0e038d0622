"""Non-maximum suppression and RoiAlign."""

from __future__ import annotations

from math import inf

from wingrad.core.dispatch import apply
from wingrad.core.tensor import Tensor
from wingrad.onnx.numbers import number, sizes
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.ops import detection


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
    return detection.non_max_suppression(
        boxes,
        scores,
        limit=0 if most is None else sizes(most.reshape(()))[0],
        overlap=0.0 if iou_threshold is None else number(iou_threshold),
        least=-inf if score_threshold is None else number(score_threshold),
        is_centred=bool(center_point_box),
    )


@importer("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    if mode not in ("avg", "max"):
        unsupported("mode", mode)
    if coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        unsupported("coordinate_transformation_mode", coordinate_transformation_mode)
    bins = (output_height, output_width)
    if min(bins) < 1:
        unsupported("output_height and output_width", bins)
    samples = max(sampling_ratio, 0)
    require_size((*images.shape, *bins, samples, samples, *x.shape[1:2]), x.dtype, "the samples")
    is_centred = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    pooling = detection.BoxPooling(bins, samples, spatial_scale, is_centred, mode)
    return apply(detection.ROI_ALIGN, x, boxes, images, pooling=pooling)
