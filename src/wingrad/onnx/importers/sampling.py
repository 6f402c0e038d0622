"""Operators that read an image between its pixels: GridSample and DeformConv."""

from __future__ import annotations

from functools import reduce
from math import prod

from wingrad.core.dim import differ
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.onnx.windows import kernel_of, sliding_window, spatial_size, tap_positions
from wingrad.ops import sampling
from wingrad.ops.windows import output_shape

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # as opset 16 calls them


@importer("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    sizes, mode = spatial_size(x), _MODES.get(mode, mode)
    if mode not in ("nearest", "linear", "cubic"):
        unsupported("mode", mode)
    if padding_mode not in ("zeros", "border", "reflection"):
        unsupported("padding_mode", padding_mode)
    if grid.ndim != x.ndim or grid.shape[-1] != len(sizes) or differ(grid.shape[0], x.shape[0]):
        raise ShapeError(f"the grid {grid.shape} does not hold points of the images {x.shape}")
    require_size((*grid.shape[:-1], x.shape[1]), x.dtype, "the samples")
    return sampling.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


@importer("DeformConv", weights=(1, 3))
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Shape | None = None,
    group: int = 1,
    kernel_shape: Shape | None = None,
    offset_group: int = 1,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    size, kernel = spatial_size(x), kernel_of(weight, kernel_shape)
    window = sliding_window(size, kernel, strides, dilations, pads)
    batch, channels, *result_size = output_shape(window, x.shape)
    if offset_group < 1 or channels % offset_group or channels != weight.shape[1] * group:
        raise ShapeError(
            f"the weight {weight.shape}, group={group} and offset_group={offset_group} do not fit "
            f"{channels} channels"
        )
    expected = (batch, offset_group * prod(kernel) * len(size), *result_size)
    if offset.ndim != x.ndim or any(map(differ, offset.shape, expected)):
        raise ShapeError(f"the offsets must have the shape {expected}, not {offset.shape}")
    # Each group of channels that shares its offsets becomes an image of its own.
    images = x.reshape(batch * offset_group, channels // offset_group, *size)
    points = (batch * offset_group, prod(kernel), prod(result_size))
    shifts = offset.reshape(*points[:2], len(size), points[2]).unbind(2)
    regular = zip(tap_positions(window, tuple(result_size)), shifts, strict=True)
    taps = [sampling.taps_around(x.new_tensor(at) + shift, "linear") for at, shift in regular]
    require_size((*points, images.shape[1]), x.dtype, "the samples")
    terms = sampling.weighted_pixels(images, sampling.each_image(images, 3), taps)
    samples = reduce(Tensor.add, terms)
    if mask is not None:
        samples = samples * mask.reshape(*points, 1)
    depth = prod(weight.shape[1:])
    columns = samples.movedim(-1, 1).reshape(batch, group, depth, points[2])
    y = (weight.reshape(group, -1, depth) @ columns).reshape(batch, weight.shape[0], *result_size)
    return y if bias is None else y + bias.reshape(weight.shape[0], *[1] * len(size))
