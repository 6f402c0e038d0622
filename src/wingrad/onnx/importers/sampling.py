"""Operators that read an image between its pixels: GridSample and DeformConv."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod

from wingrad.core.dim import differ
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.onnx.windows import kernel_of, sliding_window, spatial_size, tap_positions
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.elementwise import where
from wingrad.ops.windows import output_shape

_Taps = list[tuple[Tensor, Tensor]]  # along one axis: whole-numbered positions, and their weights

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # as opset 16 calls them
_SHARPNESS = -0.75


def _taps(position: Tensor, mode: str) -> _Taps:
    if mode == "nearest":
        return [(position.round(), position.new_ones(()))]
    below = position.floor()
    after = position - below
    before = 1 - after
    if mode == "linear":
        return [(below, before), (below + 1, after)]
    # Keys's cubic, at the distances 1 + after, after, before and 1 + before.
    near = [((_SHARPNESS + 2) * d - (_SHARPNESS + 3)) * d * d + 1 for d in (after, before)]
    far = _SHARPNESS * after * before
    weights = (far * before, *near, far * after)
    return [(below + offset, weight) for offset, weight in enumerate(weights, start=-1)]


def _terms(x: Tensor, images: Tensor, taps: Sequence[_Taps]) -> Iterator[Tensor]:
    """For each choice of one tap on each axis, the pixels times their weights, channels last.

    `images` says which of the batch each point lies in. Pixels past the edge are zero.
    """
    pixels = x.movedim(1, -1).flatten(0, -2)
    for corner in product(*taps):
        rows, weight, is_inside = images, x.new_ones(()), x.new_ones(()).bool()
        for size, (position, share) in zip(x.shape[2:], corner, strict=True):
            fits = (position >= 0) & (position < size)
            rows = rows * size + where(fits, position, 0).long()
            weight, is_inside = weight * share, is_inside & fits
        require_size((*rows.shape, x.shape[1]), x.dtype, "the samples")
        values = pixels.index_select(0, rows.flatten()).reshape(*rows.shape, x.shape[1])
        yield where(is_inside.unsqueeze(-1), values * weight.unsqueeze(-1), 0)


def _each_image(x: Tensor, ndim: int) -> Tensor:
    with graph_of(x):
        return arange(x.shape[0], device=x.device).reshape(x.shape[0], *[1] * (ndim - 1))


def _inside(position: Tensor, size: int, padding_mode: str, align_corners: int) -> Tensor:
    """Where the padding at `position` takes its value from."""
    if padding_mode == "zeros":
        return position
    start, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span != 0:
        position = start + span - ((position - start) % (2 * span) - span).abs()
    return position.clamp(0, size - 1)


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
    taps = []
    for size, place in zip(sizes, reversed(grid.unbind(-1)), strict=True):
        position = (place + 1) / 2 * (size - 1) if align_corners else ((place + 1) * size - 1) / 2
        padding = size, padding_mode, align_corners
        if mode == "cubic":  # its outer taps may be padding even for a point inside the image
            taps.append([(_inside(tap, *padding), share) for tap, share in _taps(position, mode)])
        else:
            taps.append(_taps(_inside(position, *padding), mode))
    terms = _terms(x, _each_image(x, grid.ndim - 1), taps)
    return reduce(Tensor.add, terms).movedim(-1, 1).to(x.dtype)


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
    taps = [_taps(x.new_tensor(position) + shift, "linear") for position, shift in regular]
    samples = reduce(Tensor.add, _terms(images, _each_image(images, 3), taps))
    if mask is not None:
        samples = samples * mask.reshape(*points, 1)
    depth = prod(weight.shape[1:])
    columns = samples.movedim(-1, 1).reshape(batch, group, depth, points[2])
    y = (weight.reshape(group, -1, depth) @ columns).reshape(batch, weight.shape[0], *result_size)
    return y if bias is None else y + bias.reshape(weight.shape[0], *[1] * len(size))
