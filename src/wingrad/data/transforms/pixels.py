"""The operations behind the transforms, each for Pillow images and for tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.data.images import cropped
from wingrad.errors import ArgumentError, DTypeError, ShapeError

Picture = Image.Image | Tensor
Fill = float | Sequence[float]


class InterpolationMode(StrEnum):
    NEAREST = "nearest"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def resampling(interpolation: str | int) -> Image.Resampling:
    """Pillow's filter for an InterpolationMode, its name, or Pillow's own constant."""
    try:
        if isinstance(interpolation, str):
            return Image.Resampling[interpolation.upper()]
        return Image.Resampling(interpolation)
    except (KeyError, ValueError):
        raise ArgumentError(
            f"the interpolation {interpolation!r} is none of {', '.join(InterpolationMode)}"
        ) from None


def size_of(picture: Picture) -> tuple[int, int]:
    """The height and the width."""
    if isinstance(picture, Image.Image):
        return picture.height, picture.width
    if not isinstance(picture, Tensor):
        raise DTypeError(
            f"a transform takes a Pillow image or a tensor, not {type(picture).__name__}; "
            "use data.read_image(path), or put ToTensor() first for an array"
        )
    if picture.ndim < 2:
        raise ShapeError(f"an image has a height and a width, unlike the shape {picture.shape}")
    return picture.shape[-2], picture.shape[-1]


def like(original: Tensor, values: Array) -> Tensor:
    """`values` in the dtype of `original`, rounded and clipped if that holds integers."""
    dtype = original.dtype.numpy
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return from_array(values.astype(dtype, copy=False))


def resize(picture: Picture, height: int, width: int, method: Image.Resampling) -> Picture:
    if size_of(picture) == (height, width):
        return picture
    if isinstance(picture, Tensor):
        return _by_plane(picture, lambda plane, _: plane.resize((width, height), method))
    return picture.resize((width, height), method)


def crop(picture: Picture, top: int, left: int, height: int, width: int) -> Picture:
    if isinstance(picture, Tensor):
        return picture[..., top : top + height, left : left + width].clone()
    return cropped(picture, (left, top, left + width, top + height))


def flip(picture: Picture, axis: int) -> Picture:
    if isinstance(picture, Tensor):
        return picture.flip(axis)
    turn = Image.Transpose.FLIP_LEFT_RIGHT if axis == -1 else Image.Transpose.FLIP_TOP_BOTTOM
    return picture.transpose(turn)


def pad(picture: Picture, sides: Sequence[int], fill: Fill = 0, mode: Any = "constant") -> Picture:
    """`sides` are the left, the top, the right and the bottom."""
    if not any(sides):
        return picture
    (left, top, right, bottom), (height, width) = sides, size_of(picture)
    widths = [(top, bottom), (left, right)]
    if isinstance(picture, Tensor):
        values = picture.numpy()
        if mode != "constant":
            return from_array(np.pad(values, [(0, 0)] * (values.ndim - 2) + widths, mode))
        shape = (*values.shape[:-2], top + height + bottom, left + width + right)
        padded = np.empty(shape, values.dtype)
        padded[...] = np.reshape(_fills(picture, fill), (-1, 1, 1))
        padded[..., top : top + height, left : left + width] = values
        return from_array(padded)
    # Cropping beyond the edges keeps the mode and the palette.
    canvas = cropped(picture, (-left, -top, width + right, height + bottom))
    if mode == "constant":
        canvas.paste(_colour(picture, fill), (0, 0, *canvas.size))
        canvas.paste(picture, (left, top))
    else:
        values = np.asarray(picture)
        values = np.pad(values, widths + [(0, 0)] * (values.ndim - 2), mode)
        canvas.frombytes((np.packbits(values, 1) if picture.mode == "1" else values).tobytes())
    return canvas


def rotate(picture: Picture, angle: float, fill: Fill, **options: Any) -> Picture:
    if isinstance(picture, Tensor):
        fills = _fills(picture, fill)
        return _by_plane(
            picture,
            lambda plane, number: plane.rotate(
                angle, fillcolor=fills[number % len(fills)], **options
            ),
        )
    return picture.rotate(angle, fillcolor=_colour(picture, fill), **options)


def _by_plane(picture: Tensor, change: Callable[[Image.Image, int], Image.Image]) -> Tensor:
    """Run Pillow on each channel in float32, so that tensors and images get the same geometry."""
    planes = picture.numpy().reshape(-1, *size_of(picture)).astype(np.float32)
    changed = np.array([change(Image.fromarray(plane), n) for n, plane in enumerate(planes)])
    return like(picture, changed.reshape(*picture.shape[:-2], *changed.shape[1:]))


def _fills(picture: Picture, fill: Fill) -> list[float]:
    """One value for each channel."""
    if isinstance(picture, Tensor):
        channels = picture.shape[-3] if picture.ndim > 2 else 1
    else:
        channels = len(picture.getbands())
    fills = list(fill) if isinstance(fill, Sequence) else [fill]
    if len(fills) not in (1, channels):
        raise ShapeError(f"the fill {fill} must be one value, or one each for {channels} channels")
    return fills * (channels // len(fills))


def _colour(image: Image.Image, fill: Fill) -> Any:
    values = [value if image.mode == "F" else int(value) for value in _fills(image, fill)]
    return values[0] if len(values) == 1 else tuple(values)
