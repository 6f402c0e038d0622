"""Reading images between their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wingrad.core.dispatch import apply
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.ops import sampling
from wingrad.ops.detection import ROI_ALIGN, BoxPooling

# In the order of ATen's numbers for them.
_MODES = "linear", "nearest", "cubic"
_PADDINGS = "zeros", "border", "reflection"


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return sampling.grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], align_corners)


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    grad: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    needs: Sequence[bool],
) -> list[Tensor]:
    settings = mode, padding, align_corners
    return pulled_back(grad, lambda x, grid: grid_sample(x, grid, *settings), x, grid)


@lowers("torchvision.roi_align.default")
def roi_align(
    x: Tensor, boxes: Tensor, scale: float, rows: int, columns: int, samples: int, is_centred: bool
) -> Tensor:
    """A box is the number of its image, and then its corners."""
    bins, boxes = (int(rows), int(columns)), boxes.detach()
    pooling = BoxPooling(bins, max(int(samples), 0), scale, is_centred, "avg")
    return apply(ROI_ALIGN, x, boxes[:, 1:], boxes[:, 0].long(), pooling=pooling)


@lowers("torchvision._roi_align_backward.default")
def roi_align_backward(grad: Tensor, boxes: Tensor, *arguments: Any) -> Tensor:
    scale, rows, columns, *shape, samples, is_centred = arguments
    if samples <= 0:
        decline("a number of samples that depends on the boxes")
    settings = scale, rows, columns, samples, is_centred
    return pulled_back(grad, lambda x: roi_align(x, boxes, *settings), grad.new_zeros(shape))[0]
