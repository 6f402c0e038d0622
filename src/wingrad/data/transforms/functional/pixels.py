"""The operations behind the transforms, each for Pillow images and for tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.data.arguments import whole_number
from wingrad.data.images import cropped
from wingrad.data.transforms.tv_tensors import Marked, Mask
from wingrad.errors import ArgumentError, DTypeError, ShapeError

Picture = Image.Image | Tensor
Fill = float | Sequence[float] | None
Size = int | Sequence[int]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class InterpolationMode(StrEnum):
    """Pillow's filters. Both kinds of nearest take the pixel under each new pixel's centre."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def resampling(interpolation: str | int) -> Image.Resampling:
    """Pillow's filter for an InterpolationMode, its name, or Pillow's own constant."""
    try:
        if isinstance(interpolation, str):
            return Image.Resampling[interpolation.upper().removesuffix("-EXACT")]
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


def keeps_mark(function: _Function) -> _Function:
    """An `Image` or a `Mask` comes back as one."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        picture, result = _first(function, args, kwargs), function(*args, **kwargs)
        return type(picture)(result) if isinstance(picture, Marked) else result

    return call  # type: ignore[return-value]


def spares_masks(function: _Function) -> _Function:
    """For a change of colours."""
    marking = keeps_mark(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        picture = _first(function, args, kwargs)
        return picture if isinstance(picture, Mask) else marking(*args, **kwargs)

    return call  # type: ignore[return-value]


def _first(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get(function.__code__.co_varnames[0])


def numbers(name: str, value: Size, counts: tuple[int, ...], least: int) -> tuple[int, ...]:
    values = value if isinstance(value, Sequence) else [value]
    if len(values) not in counts:
        raise ArgumentError(f"{name} takes {' or '.join(map(str, counts))} numbers, not {value}")
    return tuple(whole_number(name, each, least) for each in values)


def pair(size: Size, name: str = "size") -> tuple[int, int]:
    sides = numbers(name, size, (1, 2), least=1)
    return sides[0], sides[-1]


def white_of(image: Tensor) -> float:
    is_integer = image.dtype.numpy.kind in "iu"
    return int(np.iinfo(image.dtype.numpy).max) if is_integer else 1


def like(original: Tensor, values: Array) -> Tensor:
    """`values` in the dtype of `original`, rounded and clipped if that holds integers."""
    dtype = original.dtype.numpy
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return from_array(values.astype(dtype, copy=False))


def resampled(
    picture: Picture,
    change: Callable[[Image.Image, Image.Resampling, Any], Image.Image],
    interpolation: str | int,
    fill: Fill = None,
) -> Picture:
    """`change(image, filter, colour)`, which is Pillow's, so tensors get the images' geometry."""
    size, method = size_of(picture), resampling(interpolation)
    if not isinstance(picture, Tensor):
        return change(picture, method, colour_of(picture, fill))
    values, fills = picture.numpy(), _fills(picture, fill)
    if method is Image.Resampling.NEAREST or isinstance(picture, Mask):
        # Pillow moves the pixels' numbers, so labels of any dtype stay exact.
        places = np.arange(size[0] * size[1], dtype=np.int32).reshape(size)
        sources = np.asarray(change(Image.fromarray(places), Image.Resampling.NEAREST, -1))
        moved = values.reshape(*values.shape[:-2], places.size).take(sources, -1)
        np.copyto(moved, _by_channel(fills), "unsafe", sources < 0)
        return from_array(moved)
    planes = values.reshape(-1, *size).astype(np.float32)
    changed = np.array(
        [change(Image.fromarray(x), method, fills[n % len(fills)]) for n, x in enumerate(planes)]
    )
    return like(picture, changed.reshape(*picture.shape[:-2], *changed.shape[1:]))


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
        padded[...] = _by_channel(_fills(picture, fill))
        padded[..., top : top + height, left : left + width] = values
        return from_array(padded)
    # Cropping beyond the edges keeps the mode and the palette.
    canvas = cropped(picture, (-left, -top, width + right, height + bottom))
    if mode == "constant":
        canvas.paste(colour_of(picture, fill), (0, 0, *canvas.size))
        canvas.paste(picture, (left, top))
    else:
        values = np.asarray(picture)
        values = np.pad(values, widths + [(0, 0)] * (values.ndim - 2), mode)
        canvas.frombytes((np.packbits(values, 1) if picture.mode == "1" else values).tobytes())
    return canvas


def _by_channel(fills: list[float]) -> Array:
    return np.reshape(fills, (-1, 1, 1) if len(fills) > 1 else ())


def _fills(picture: Picture, fill: Fill) -> list[float]:
    """One value for each channel."""
    if isinstance(picture, Tensor):
        channels = picture.shape[-3] if picture.ndim > 2 else 1
    else:
        channels = len(picture.getbands())
    fills = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(fills) not in (1, channels):
        raise ShapeError(f"the fill {fill} must be one value, or one each for {channels} channels")
    return fills * (channels // len(fills))


def colour_of(image: Image.Image, fill: Fill) -> Any:
    values = [value if image.mode == "F" else int(value) for value in _fills(image, fill)]
    return values[0] if len(values) == 1 else tuple(values)
