"""Resizing, cropping, flipping and turning."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL.Image import Resampling

from wingrad.data.arguments import whole_number
from wingrad.data.randomness import stream
from wingrad.data.transforms import pixels
from wingrad.data.transforms.basic import Transform
from wingrad.data.transforms.pixels import Fill, InterpolationMode, Picture, size_of
from wingrad.errors import ArgumentError, ShapeError

Size = int | Sequence[int]
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_CROP_ATTEMPTS = 10


class Resize(Transform):
    """To (height, width); or, given one number, the short side to that and the long in scale."""

    def __init__(
        self,
        size: Size,
        interpolation: str | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None:
        self.size, self.max_size = _numbers("size", size, (1, 2), least=1), max_size
        self.interpolation = _filter(interpolation, antialias)
        if max_size is not None and (len(self.size) == 2 or max_size <= self.size[0]):
            raise ArgumentError(f"max_size={max_size} needs one smaller number as size, not {size}")

    def __call__(self, img: Picture) -> Picture:
        height, width = size_of(img)
        if len(self.size) == 2:
            return pixels.resize(img, self.size[0], self.size[1], self.interpolation)
        short, long = self.size[0], self.size[0] * max(height, width) // min(height, width)
        if self.max_size is not None and long > self.max_size:
            short, long = max(1, self.max_size * short // long), self.max_size
        height, width = (short, long) if height <= width else (long, short)
        return pixels.resize(img, height, width, self.interpolation)


class CenterCrop(Transform):
    """The middle of the image. One that is too small is first padded with zeros."""

    def __init__(self, size: Size) -> None:
        self.size = _pair(size)

    def __call__(self, img: Picture) -> Picture:
        rows, columns = _lacking(img, self.size)
        img = pixels.pad(img, (columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2))
        top, left = (round((a - b) / 2) for a, b in zip(size_of(img), self.size, strict=True))
        return pixels.crop(img, top, left, *self.size)


class RandomCrop(Transform):
    """A part of the padded image. `padding` is all sides, (x, y) or (left, top, right, bottom)."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        sides = _numbers("padding", 0 if padding is None else padding, (1, 2, 4), least=0)
        self.size, self.padding = _pair(size), sides * (4 // len(sides))
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode
        if padding_mode not in _PADDING_MODES:
            raise ArgumentError(
                f"the padding_mode {padding_mode!r} is none of {', '.join(_PADDING_MODES)}"
            )

    def __call__(self, img: Picture) -> Picture:
        img = pixels.pad(img, self.padding, self.fill, self.padding_mode)
        rows, columns = _lacking(img, self.size)
        if (rows or columns) and not self.pad_if_needed:
            raise ShapeError(
                f"a crop of {self.size} does not fit in an image of {size_of(img)}; "
                "resize it first, or pass pad_if_needed=True"
            )
        img = pixels.pad(img, (columns, rows) * 2, self.fill, self.padding_mode)
        top, left = stream().integers(np.subtract(size_of(img), self.size) + 1).tolist()
        return pixels.crop(img, top, left, *self.size)


class RandomResizedCrop(Transform):
    """A part with a share `scale` of the area and a width over height in `ratio`, resized."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str | int = InterpolationMode.BILINEAR,
        antialias: bool = True,
    ) -> None:
        self.size, self.interpolation = _pair(size), _filter(interpolation, antialias)
        self.scale, self.ratio = interval("scale", scale, 0), interval("ratio", ratio, 1e-6)

    def __call__(self, img: Picture) -> Picture:
        part = pixels.crop(img, *self._choose(*size_of(img)))
        return pixels.resize(part, *self.size, self.interpolation)

    def _choose(self, height: int, width: int) -> tuple[int, int, int, int]:
        random, (narrowest, widest) = stream(), self.ratio
        for _ in range(_CROP_ATTEMPTS):
            area = height * width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(math.log(narrowest), math.log(widest)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
                return int(top), int(left), rows, columns
        # The largest central part of an allowed shape.
        rows = min(height, max(1, round(width / narrowest)))
        columns = min(width, max(1, round(height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class _RandomFlip(Transform):
    _axis: int

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ArgumentError(f"the probability p must be from 0 to 1, not {p}")
        self.p = p

    def __call__(self, img: Picture) -> Picture:
        size_of(img)  # so that a wrong input fails every time
        return pixels.flip(img, self._axis) if stream().random() < self.p else img


class RandomHorizontalFlip(_RandomFlip):
    """Swaps left and right, with probability `p`."""

    _axis = -1


class RandomVerticalFlip(_RandomFlip):
    """Swaps top and bottom, with probability `p`."""

    _axis = -2


class RandomRotation(Transform):
    """Turns anticlockwise by an angle within ±`degrees`, or within (least, most)."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: str | int = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        bounds = degrees if isinstance(degrees, Sequence) else (-degrees, degrees)
        self.degrees = interval("degrees", bounds)
        self.interpolation = pixels.resampling(interpolation)
        self.expand, self.center, self.fill = expand, center, fill
        if self.interpolation not in (Resampling.NEAREST, Resampling.BILINEAR, Resampling.BICUBIC):
            raise ArgumentError(f"a rotation is nearest, bilinear or bicubic, not {interpolation}")

    def __call__(self, img: Picture) -> Picture:
        size_of(img)
        options = {"resample": self.interpolation, "expand": self.expand, "center": self.center}
        return pixels.rotate(img, stream().uniform(*self.degrees), self.fill, **options)


def interval(
    name: str, bounds: Sequence[float], least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not least <= bounds[0] <= bounds[1] <= most:
        raise ArgumentError(
            f"{name} must give a range (low, high) within {least:g} to {most:g}, not {bounds}"
        )
    return float(bounds[0]), float(bounds[1])


def _numbers(name: str, value: Size, counts: tuple[int, ...], least: int) -> tuple[int, ...]:
    values = value if isinstance(value, Sequence) else [value]
    if len(values) not in counts:
        raise ArgumentError(f"{name} takes {' or '.join(map(str, counts))} numbers, not {value}")
    return tuple(whole_number(name, each, least) for each in values)


def _pair(size: Size) -> tuple[int, int]:
    sides = _numbers("size", size, (1, 2), least=1)
    return sides[0], sides[-1]


def _lacking(img: Picture, size: tuple[int, int]) -> tuple[int, int]:
    height, width = size_of(img)
    return max(0, size[0] - height), max(0, size[1] - width)


def _filter(interpolation: str | int, antialias: bool) -> Resampling:
    if not antialias:
        raise ArgumentError("resizing here always antialiases; for none, use F.interpolate")
    return pixels.resampling(interpolation)
