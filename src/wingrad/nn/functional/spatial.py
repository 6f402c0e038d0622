"""Moving an image's pixels: into patches and back, along a grid, or to another size."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from wingrad.core.dim import deferred, differ
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.nn.functional.convolution import Sizes, per_axis
from wingrad.nn.functional.support import alike
from wingrad.ops import sampling
from wingrad.ops.creation import count_beside
from wingrad.ops.padding import pad
from wingrad.ops.promotion import require_tensor
from wingrad.ops.resize import interpolate
from wingrad.ops.sizes import as_sizes, below, size_per_axis
from wingrad.ops.windows import Window, output_shape

_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_PADDING_MODES = ("zeros", "border", "reflection")

Factors = float | Sequence[float] | None


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The patches of (N, C, H, W) or (C, H, W), as columns (N, C * prod(kernel_size), patches)."""
    if require_tensor(input, "unfold").ndim not in (3, 4):
        raise ShapeError(f"unfold takes (N, C, H, W) or (C, H, W), not {input._spec}")
    window, size = _window(kernel_size, dilation, padding, stride), input.shape[-2:]
    pixels = pad(input.flatten(-2), (0, 1)).index_select(-1, _places(window, size, input))
    rows = input.shape[-3] * prod(window.kernel)
    return pixels.reshape(*input.shape[:-3], rows, prod(output_shape(window, size)))


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Put the columns of `unfold` back into an image of `output_size`. Overlaps add up."""
    if require_tensor(input, "fold").ndim not in (2, 3):
        raise ShapeError(f"fold takes (N, rows, patches) or (rows, patches), not {input._spec}")
    size = size_per_axis("output_size", output_size, 2)
    return folded(input, size, _window(kernel_size, dilation, padding, stride))


def folded(columns: Tensor, size: Shape, window: Window) -> Tensor:
    """`fold` for any number of spatial axes."""
    *batch, rows, patches = columns.shape
    taps, count = prod(window.kernel), prod(output_shape(window, size))
    if differ(rows % taps, 0) or differ(patches, count):
        raise ShapeError(f"{columns._spec} does not hold {count} blocks of {window.kernel}")
    planes = (*batch, rows // taps)
    values, places = columns.reshape(*planes, taps * patches), _places(window, size, columns)
    sums = columns.new_zeros(*planes, prod(size) + 1).index_add(-1, places, values)
    return sums.narrow(-1, 0, prod(size)).unflatten(-1, size).contiguous()


def _window(kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Window:
    sides = tuple((size, size) for size in per_axis("padding", padding, 2, least=0))
    kernel, stride = size_per_axis("kernel_size", kernel, 2), size_per_axis("stride", stride, 2)
    return Window(kernel, stride, sides, per_axis("dilation", dilation, 2), ceil_mode=False)


def _places(window: Window, size: Shape, beside: Tensor) -> Tensor:
    """For each tap and then each patch, a pixel in a flat image. All padding is one more pixel."""
    places = count_beside(beside, 1)
    is_outside = places < 0
    for axis, count in enumerate(output_shape(window, size)):
        later = (1,) * (window.rank - 1 - axis)
        taps = count_beside(beside, window.kernel[axis]) * window.dilation[axis]
        starts = count_beside(beside, count) * window.stride[axis] - window.padding[axis][0]
        at = taps.reshape(-1, *later, *[1] * window.rank) + starts.reshape(count, *later)
        places, is_outside = places * size[axis] + at, is_outside | (at < 0) | (at >= size[axis])
    return places.where(~is_outside, prod(size)).flatten()


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read (N, C, H, W) at the points (N, H', W', 2), or (N, C, D, H, W) at (N, D', H', W', 3).

    A point is (x, y) or (x, y, z). -1 and 1 are the image's edges, or with `align_corners` the
    centres of its outer pixels. `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode`
    "zeros", "border" or "reflection".
    """
    require_tensor(input, "grid_sample")
    require_tensor(grid, "grid_sample")
    call = f"grid_sample of {input._spec}, {grid._spec}"
    if mode not in _MODES:
        raise ArgumentError(f"{call}: the mode must be one of {tuple(_MODES)}, not {mode!r}")
    if padding_mode not in _PADDING_MODES:
        raise ArgumentError(
            f"{call}: padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}"
        )
    if not input.ndim == grid.ndim >= 3 or not alike(
        (grid.shape[0], grid.shape[-1]), (input.shape[0], input.ndim - 2)
    ):
        raise ShapeError(f"{call}: images (N, C, H, W) need a grid (N, H', W', 2), and so on")
    if any(below(size, 1) for size in input.shape[2:]):
        raise ShapeError(f"{call}: the images cannot be empty")
    if input.dtype is not grid.dtype or not input.is_floating_point():
        raise DTypeError(f"{call}: both must have one floating-point dtype; cast with .to()")
    return sampling.grid_sample(input, grid, _MODES[mode], padding_mode, bool(align_corners))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the maps (N, 2, 3) or (N, 3, 4).

    `size` is the shape of its result, (N, C, H, W) or (N, C, D, H, W).
    """
    shape = as_sizes(size)
    rank = len(shape) - 2
    if not require_tensor(theta, "affine_grid").is_floating_point():
        raise DTypeError(f"affine_grid takes floating-point maps, not {theta._spec}; use .float()")
    if rank not in (2, 3) or not alike(theta.shape, (shape[0], rank, rank + 1)):
        raise ShapeError(
            f"affine_grid of {theta._spec} for the size {shape}: (N, C, H, W) needs maps "
            "(N, 2, 3), and (N, C, D, H, W) needs (N, 3, 4)"
        )
    *slopes, grid = theta.reshape(shape[0], *[1] * rank, rank, rank + 1).unbind(-1)
    for axis, (slope, length) in enumerate(zip(slopes, reversed(shape[2:]), strict=True)):
        span = deferred(max, length - 1, 1) if align_corners else length
        line = (count_beside(theta, length) * 2 + (1 - length)).to(theta.dtype) / span
        grid = grid + slope * line.reshape(length, *[1] * (axis + 1))
    return grid


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the `groups` equal blocks of the channels of (N, C, ...)."""
    require_tensor(input, "channel_shuffle")
    if input.ndim < 3 or groups < 1 or differ(input.shape[1] % groups, 0):
        raise ShapeError(
            f"channel_shuffle of {input._spec}: the input must be (N, C, ...), with C a multiple "
            f"of groups={groups}"
        )
    blocks = input.unflatten(1, (groups, input.shape[1] // groups))
    return blocks.transpose(1, 2).flatten(1, 2).clone()


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors = None
) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors = None
) -> Tensor:
    """`interpolate` in the mode "bilinear", with `align_corners=True`."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
