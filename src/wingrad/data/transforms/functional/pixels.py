"""The operations behind the transforms, each for Pillow images and for tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import wraps
from typing import Any, TypeGuard, TypeVar

import numpy as np
from PIL import Image

from wingrad.core.dtype import float64
from wingrad.core.mode import mode
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.data.arguments import whole_number
from wingrad.data.images import cropped
from wingrad.data.transforms.tv_tensors import Marked, Mask
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import tensor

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


def needs_ops(picture: Picture) -> TypeGuard[Tensor]:
    """Whether it is inside a model, where Pillow and NumPy cannot have it."""
    if not isinstance(picture, Tensor):
        return False
    is_taped = picture.requires_grad and mode.grad_enabled
    return is_taped or picture.is_cuda or mode.recorder is not None


def values_of(picture: Tensor, change: str) -> Array:
    if needs_ops(picture):
        raise ArgumentError(
            f"{change} has no gradient, and runs neither in a trace nor on a GPU; apply it in the "
            "dataset, or write it in tensor operations"
        )
    return picture.numpy()


def like(original: Tensor, values: Array | Tensor) -> Tensor:
    """`values` in the dtype of `original`, rounded and clipped if that holds integers."""
    dtype = original.dtype.numpy
    if dtype.kind in "iu" and (isinstance(values, Tensor) or values.dtype.kind == "f"):
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if isinstance(values, Tensor):
        return values.to(original.dtype)
    return from_array(values.astype(dtype, copy=False))


def resampled(
    picture: Picture,
    change: Callable[[Image.Image, Image.Resampling, Any], Image.Image],
    interpolation: str | int,
    fill: Fill = None,
) -> Picture:
    """`change(image, filter, colour)`, which is Pillow's, so tensors get the images' geometry."""
    size, method = tuple(map(int, size_of(picture))), resampling(interpolation)
    if not isinstance(picture, Tensor):
        return change(picture, method, colour_of(picture, fill))
    fills = _fills(picture, fill)
    if method is Image.Resampling.NEAREST or isinstance(picture, Mask):
        # Pillow moves the pixels' numbers, so labels of any dtype stay exact.
        places = np.arange(size[0] * size[1], dtype=np.int32).reshape(size)
        sources = np.asarray(change(Image.fromarray(places), Image.Resampling.NEAREST, -1))
        if needs_ops(picture):
            taken = picture.flatten(-2)[..., tensor(sources, device=picture.device)]
            return _filled(taken, sources < 0, fills)
        moved = picture.numpy().reshape(*picture.shape[:-2], places.size).take(sources, -1)
        np.copyto(moved, _by_channel(fills), "unsafe", sources < 0)
        return from_array(moved)
    if needs_ops(picture) and method is Image.Resampling.BILINEAR:
        return _blended(picture, lambda ramp: change(ramp, method, -2), fills)
    planes = (
        values_of(picture, f"this {method.name} resampling").reshape(-1, *size).astype(np.float32)
    )
    changed = np.array(
        [change(Image.fromarray(x), method, fills[n % len(fills)]) for n, x in enumerate(planes)]
    )
    return like(picture, changed.reshape(*picture.shape[:-2], *changed.shape[1:]))


def _blended(
    picture: Tensor, warp: Callable[[Image.Image], Image.Image], fills: list[float]
) -> Tensor:
    """A bilinear warp of the pixels' coordinates tells where it takes each new pixel from."""
    from wingrad.nn.functional import grid_sample

    height, width = map(int, size_of(picture))
    ramps = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in (width, height)))
    grid = np.stack([np.asarray(warp(Image.fromarray(ramp))) for ramp in ramps], -1)
    planes = as_floats(picture).reshape(1, -1, height, width)
    warped = grid_sample(planes, planes.new_tensor(grid[None]), "bilinear", "border", True)
    warped = warped.reshape(*picture.shape[:-2], *grid.shape[:2])
    return like(picture, _filled(warped, grid[..., 0] == -2, fills))


def as_floats(picture: Tensor) -> Tensor:
    return picture if picture.dtype is float64 else picture.float()


def _filled(picture: Tensor, is_outside: Array, fills: list[float]) -> Tensor:
    if not is_outside.any():
        return picture
    is_inside = tensor(~is_outside, device=picture.device)
    return picture.where(is_inside, picture.new_tensor(_by_channel(fills)))


def _padded_by_ops(picture: Tensor, widths: list[tuple[int, int]], fill: Fill, way: Any) -> Tensor:
    options = {"constant_values": -1} if way == "constant" else {}
    rows, columns = (
        np.pad(np.arange(int(side)), width, way, **options)
        for side, width in zip(size_of(picture), widths, strict=True)
    )
    taken = picture[..., tensor(rows, device=picture.device), :]
    taken = taken[..., tensor(columns, device=picture.device)]
    return _filled(taken, (rows[:, None] < 0) | (columns < 0), _fills(picture, fill))


def pad(picture: Picture, sides: Sequence[int], fill: Fill = 0, mode: Any = "constant") -> Picture:
    """`sides` are the left, the top, the right and the bottom."""
    if not any(sides):
        return picture
    (left, top, right, bottom), (height, width) = sides, size_of(picture)
    widths = [(top, bottom), (left, right)]
    if needs_ops(picture):
        return _padded_by_ops(picture, widths, fill, mode)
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
