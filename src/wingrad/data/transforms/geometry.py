"""Resizing, cropping, padding and flipping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wingrad.data.randomness import stream
from wingrad.data.transforms import functional
from wingrad.data.transforms.base import (
    Fills,
    Params,
    Sometimes,
    Transform,
    common_size,
    fill_for,
    interval,
)
from wingrad.data.transforms.functional.geometry import checked_padding, checked_size
from wingrad.data.transforms.functional.pixels import (
    InterpolationMode,
    Picture,
    Size,
    pair,
    resampling,
    size_of,
)
from wingrad.errors import ArgumentError, ShapeError

Box = tuple[int, int, int, int]  # the top, the left, the height and the width
_CROP_ATTEMPTS = 10


class Resize(Transform):
    """To (height, width); or, given one number, the short side to that and the long in scale."""

    def __init__(
        self,
        size: Size,
        interpolation: str | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size, self.max_size = checked_size(size, max_size), max_size
        self.interpolation, self.antialias = resampling(interpolation), antialias

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class RandomResize(Transform):
    """Resizes the short side to a length from `min_size` up to, but without, `max_size`."""

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: str | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        if not 0 < min_size < max_size:
            raise ArgumentError(f"min_size must be from 1 to {max_size - 1}, not {min_size}")
        self.min_size, self.max_size = min_size, max_size
        self.interpolation, self.antialias = resampling(interpolation), antialias

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"size": int(stream().integers(self.min_size, self.max_size))}

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.resize(inpt, params["size"], self.interpolation, None, self.antialias)


class CenterCrop(Transform):
    """The middle of the image. One that is too small is first padded with zeros."""

    def __init__(self, size: Size) -> None:
        self.size = pair(size)

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.center_crop(inpt, self.size)


class FiveCrop(CenterCrop):
    """A tuple of the four corners and the middle, over which predictions can be averaged."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.five_crop(inpt, self.size)


class TenCrop(CenterCrop):
    """`FiveCrop` of the image, and then of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = vertical_flip

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.ten_crop(inpt, self.size, self.vertical_flip)


class Pad(Transform):
    """Adds a border: on all sides, or (x, y), or (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill: Fills = 0, padding_mode: str = "constant") -> None:
        self.padding = checked_padding(padding, padding_mode)
        self.fill, self.padding_mode = fill, padding_mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.pad(inpt, self.padding, fill_for(inpt, self.fill), self.padding_mode)


class RandomCrop(Transform):
    """A part of the padded image. `padding` is all sides, (x, y) or (left, top, right, bottom)."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fills = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size, self.padding = pair(size), checked_padding(padding or 0, padding_mode)
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode

    @staticmethod
    def get_params(img: Picture, output_size: Size) -> Box:
        """A random (top, left, height, width) within the image, for `functional.crop`."""
        return _random_box(size_of(img), pair(output_size))

    def make_params(self, flat_inputs: list[Any]) -> Params:
        (left, top, right, bottom), (height, width) = self.padding, common_size(flat_inputs)
        height, width = top + height + bottom, left + width + right
        rows = max(0, self.size[0] - height) if self.pad_if_needed else 0
        columns = max(0, self.size[1] - width) if self.pad_if_needed else 0
        box = _random_box((height + 2 * rows, width + 2 * columns), self.size)
        return {"lacking": (columns, rows), "box": box}

    def transform(self, inpt: Any, params: Params) -> Any:
        for padding in (self.padding, params["lacking"]):
            inpt = functional.pad(inpt, padding, fill_for(inpt, self.fill), self.padding_mode)
        return functional.crop(inpt, *params["box"])


def _random_box(whole: tuple[int, int], size: tuple[int, int]) -> Box:
    if (spare := np.subtract(whole, size)).min() < 0:
        raise ShapeError(
            f"a crop of {size} does not fit in an image of {whole}; "
            "resize it first, or pass pad_if_needed=True"
        )
    top, left = stream().integers(spare + 1).tolist()
    return top, left, *size


class RandomResizedCrop(Transform):
    """A part with a share `scale` of the area and a width over height in `ratio`, resized."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        self.size, self.interpolation = pair(size), resampling(interpolation)
        self.scale, self.ratio = interval("scale", scale, 0), interval("ratio", ratio, 1e-6)
        self.antialias = antialias

    @staticmethod
    def get_params(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        """A random (top, left, height, width), for `functional.resized_crop`."""
        random, (height, width), (narrowest, widest) = stream(), size_of(img), ratio
        for _ in range(_CROP_ATTEMPTS):
            area = height * width * random.uniform(scale[0], scale[1])
            aspect = math.exp(random.uniform(math.log(narrowest), math.log(widest)))
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
                return int(top), int(left), rows, columns
        # The largest central part of an allowed shape.
        rows = min(height, max(1, round(width / narrowest)))
        columns = min(width, max(1, round(height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def make_params(self, flat_inputs: list[Any]) -> Params:
        common_size(flat_inputs)
        return {"box": self.get_params(flat_inputs[0], self.scale, self.ratio)}

    def transform(self, inpt: Any, params: Params) -> Any:
        part = functional.crop(inpt, *params["box"])
        return functional.resize(part, self.size, self.interpolation, None, self.antialias)


class RandomHorizontalFlip(Sometimes):
    """Swaps left and right, with probability `p`."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.hflip(inpt)


class RandomVerticalFlip(Sometimes):
    """Swaps top and bottom, with probability `p`."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.vflip(inpt)
