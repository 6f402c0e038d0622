"""Turning, shearing and tilting at random."""

from __future__ import annotations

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
from wingrad.data.transforms.functional.pixels import InterpolationMode
from wingrad.data.transforms.functional.warping import checked_filter
from wingrad.errors import ArgumentError

Numbers = Sequence[float]


class RandomRotation(Transform):
    """Turns anticlockwise by an angle within ±`degrees`, or within (least, most)."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: str | int = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fills = 0,
    ) -> None:
        self.degrees, self.interpolation = (
            interval("degrees", degrees),
            checked_filter(interpolation),
        )
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Numbers) -> float:
        """A random angle within (least, most), for `functional.rotate`."""
        return stream().uniform(degrees[0], degrees[1])

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"angle": self.get_params(self.degrees)}

    def transform(self, inpt: Any, params: Params) -> Any:
        settings = self.interpolation, self.expand, self.center, fill_for(inpt, self.fill)
        return functional.rotate(inpt, params["angle"], *settings)


class RandomAffine(Transform):
    """Turns, shifts, scales and shears, each by an amount from its range.

    `translate` is the largest shift, as shares (x, y) of the size. `shear` is a range of degrees
    along x, or four numbers with that along y.
    """

    def __init__(
        self,
        degrees: float | Numbers,
        translate: Numbers | None = None,
        scale: Numbers | None = None,
        shear: float | Numbers | None = None,
        interpolation: str | int = InterpolationMode.NEAREST,
        fill: Fills = 0,
        center: Numbers | None = None,
    ) -> None:
        if translate is not None and (
            len(translate) != 2 or not all(0 <= x <= 1 for x in translate)
        ):
            raise ArgumentError(f"translate must be two shares from 0 to 1, not {translate}")
        self.degrees, self.translate = interval("degrees", degrees), translate
        self.scale = None if scale is None else interval("scale", scale, 1e-6)
        is_pair = isinstance(shear, Sequence) and len(shear) == 4
        ranges = (shear[:2], shear[2:]) if is_pair else (shear or 0, 0)  # type: ignore[index]
        self.shear = [end for bounds in ranges for end in interval("shear", bounds)]
        self.interpolation, self.fill, self.center = checked_filter(interpolation), fill, center

    @staticmethod
    def get_params(
        degrees: Numbers,
        translate: Numbers | None,
        scale_ranges: Numbers | None,
        shears: Numbers | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, ...]]:
        """A random angle, shift, scale and shear, for `functional.affine`. The size is (x, y)."""
        random, reaches = stream(), np.multiply(translate or 0, img_size)
        shift = tuple(round(random.uniform(-reach, reach)) for reach in reaches)
        ranges = [*degrees, *(scale_ranges or (1, 1)), *(shears or ()), 0, 0, 0, 0]
        angle, scale, *shear = random.uniform(ranges[0:8:2], ranges[1:8:2]).tolist()
        return angle, shift, scale, tuple(shear)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        ranges = self.degrees, self.translate, self.scale, self.shear
        drawn = self.get_params(*ranges, common_size(flat_inputs)[::-1])
        return dict(zip(("angle", "translate", "scale", "shear"), drawn, strict=True))

    def transform(self, inpt: Any, params: Params) -> Any:
        way, fill = self.interpolation, fill_for(inpt, self.fill)
        return functional.affine(inpt, **params, interpolation=way, fill=fill, center=self.center)


class RandomPerspective(Sometimes):
    """With probability `p`, pulls each corner in by up to `distortion_scale` of half the size."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: str | int = InterpolationMode.BILINEAR,
        fill: Fills = 0,
    ) -> None:
        super().__init__(p)
        if not 0 <= distortion_scale <= 1:
            raise ArgumentError(f"distortion_scale must be from 0 to 1, not {distortion_scale}")
        self.distortion_scale = distortion_scale
        self.interpolation, self.fill = checked_filter(interpolation), fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The corners and their new places, for `functional.perspective`."""
        sides, size = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), np.array([width, height])
        pulls = stream().integers((distortion_scale * (size // 2)).astype(int) + 1, size=(4, 2))
        corners = sides * (size - 1)
        return corners.tolist(), (corners + pulls * (1 - 2 * sides)).tolist()

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = common_size(flat_inputs)
        return {"points": self.get_params(width, height, self.distortion_scale)}

    def transform(self, inpt: Any, params: Params) -> Any:
        start, end = params["points"]
        return functional.perspective(
            inpt, start, end, self.interpolation, fill_for(inpt, self.fill)
        )
