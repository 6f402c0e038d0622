"""Resizing, cropping, padding and flipping."""

from __future__ import annotations

from collections.abc import Sequence

from PIL.Image import Resampling, Transpose

from wingrad.core.tensor import Tensor
from wingrad.data.images import cropped
from wingrad.data.transforms.functional import pixels
from wingrad.data.transforms.functional.pixels import (
    Fill,
    InterpolationMode,
    Picture,
    Size,
    keeps_mark,
    numbers,
    pair,
    size_of,
)
from wingrad.data.transforms.tv_tensors import Mask
from wingrad.errors import ArgumentError, ShapeError

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_SMOOTH = (Resampling.BILINEAR, Resampling.BICUBIC)


@keeps_mark
def resize(
    img: Picture,
    size: Size,
    interpolation: str | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """To (height, width); or, given one number, the short side to that and the long in scale.

    `max_size` then limits the long side. A Pillow image is antialiased whatever `antialias` says.
    """
    present, method = size_of(img), pixels.resampling(interpolation)
    height, width = _target(present, checked_size(size, max_size), max_size)
    if (height, width) == present:
        return img
    is_blended = method in _SMOOTH and type(img) is not Mask
    if is_blended and isinstance(img, Tensor) and (pixels.needs_ops(img) or not antialias):
        from wingrad.nn.functional import interpolate

        planes = pixels.as_floats(img).reshape(1, -1, *present)
        way = method.name.lower()
        resized = interpolate(planes, (height, width), mode=way, antialias=bool(antialias))
        return pixels.like(img, resized.reshape(*img.shape[:-2], height, width))
    return pixels.resampled(img, lambda image, way, _: image.resize((width, height), way), method)


def checked_size(size: Size, max_size: int | None) -> tuple[int, ...]:
    sides = numbers("size", size, (1, 2), least=1)
    if max_size is not None and (len(sides) == 2 or max_size <= sides[0]):
        raise ArgumentError(f"max_size={max_size} needs one smaller number as size, not {size}")
    return sides


def _target(present: tuple[int, int], size: tuple[int, ...], most: int | None) -> tuple[int, ...]:
    if len(size) == 2:
        return size
    short, long = size[0], size[0] * max(present) // min(present)
    if most is not None and long > most:
        short, long = max(1, most * short // long), most
    return (short, long) if present[0] <= present[1] else (long, short)


@keeps_mark
def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A copy of that part. Where it lies outside the image, it is zeros."""
    rows, columns = size_of(img)
    if not isinstance(img, Tensor):
        return cropped(img, (left, top, left + width, top + height))
    sides = [max(0, x) for x in (-left, -top, left + width - columns, top + height - rows)]
    whole, top, left = pixels.pad(img, sides), max(0, top), max(0, left)
    assert isinstance(whole, Tensor)
    return whole[..., top : top + height, left : left + width].clone()


def center_crop(img: Picture, output_size: Size) -> Picture:
    """The middle of the image. One that is too small is first padded with zeros."""
    size = pair(output_size)
    spare = (have - want for have, want in zip(size_of(img), size, strict=True))
    top, left = (round(each / 2) if each > 0 else -(-each // 2) for each in spare)
    return crop(img, top, left, *size)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: str | int = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """`crop`, and then `resize` to `size`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def five_crop(img: Picture, size: Size) -> tuple[Picture, ...]:
    """The two upper corners, the two lower ones, and the middle."""
    height, width = pair(size)
    bottom, right = size_of(img)[0] - height, size_of(img)[1] - width
    if min(bottom, right) < 0:
        raise ShapeError(f"a crop of {(height, width)} does not fit in an image of {size_of(img)}")
    corners = [crop(img, top, left, height, width) for top in (0, bottom) for left in (0, right)]
    return *corners, center_crop(img, size)


def ten_crop(img: Picture, size: Size, vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`five_crop` of the image, and then of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


@keeps_mark
def pad(img: Picture, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """`padding` is for all sides, or (x, y), or (left, top, right, bottom). Below 0 it crops.

    The mode is "constant", "edge", "reflect", or "symmetric", which repeats the edge as it mirrors.
    """
    sides, (height, width) = checked_padding(padding, padding_mode), size_of(img)
    if min(sides) < 0:
        left, top, right, bottom = (max(0, -side) for side in sides)
        img = crop(img, top, left, height - top - bottom, width - left - right)
    return pixels.pad(img, [max(0, side) for side in sides], fill, padding_mode)


def checked_padding(padding: Size, mode: str) -> tuple[int, ...]:
    if mode not in _PADDING_MODES:
        raise ArgumentError(f"the padding_mode {mode!r} is none of {', '.join(_PADDING_MODES)}")
    sides = padding if isinstance(padding, Sequence) else [padding]
    numbers("padding", [abs(side) for side in sides], (1, 2, 4), least=0)
    return tuple(map(int, sides)) * (4 // len(sides))


@keeps_mark
def hflip(img: Picture) -> Picture:
    """Swaps left and right."""
    size_of(img)
    return img.flip(-1) if isinstance(img, Tensor) else img.transpose(Transpose.FLIP_LEFT_RIGHT)


@keeps_mark
def vflip(img: Picture) -> Picture:
    """Swaps top and bottom."""
    size_of(img)
    return img.flip(-2) if isinstance(img, Tensor) else img.transpose(Transpose.FLIP_TOP_BOTTOM)
