"""Augmentations that pick among fourteen changes, and need no tuning. Masks follow their image."""

from __future__ import annotations

import math
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.data.arguments import whole_number
from wingrad.data.randomness import stream
from wingrad.data.transforms import functional
from wingrad.data.transforms.base import Fills, Params, Transform, fill_for
from wingrad.data.transforms.functional.pixels import InterpolationMode, size_of, white_of
from wingrad.data.transforms.functional.warping import checked_filter
from wingrad.errors import ArgumentError

_WARPS = ("shear x", "shear y", "shift x", "shift y", "rotate")
_ENHANCEMENTS = ("brightness", "saturation", "contrast", "sharpness")
_CHANGES = (*_WARPS, *_ENHANCEMENTS, "posterize", "solarize", "autocontrast", "equalize", "none")


class _Augment(Transform):
    # What the changes come to at full strength.
    _shear: float
    _degrees: float
    _enhancement: float
    _lost_bits: int

    def __init__(self, bins: int, interpolation: str | int, fill: Fills) -> None:
        self.num_magnitude_bins = whole_number("num_magnitude_bins", bins, 2)
        self.interpolation, self.fill = checked_filter(interpolation), fill

    def _magnitudes(self) -> list[int]:
        raise NotImplementedError

    def _shift(self, length: int) -> float:
        raise NotImplementedError

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """Each change has a strength from -1 to 1."""
        random, most = stream(), self.num_magnitude_bins - 1
        changes = [
            (_CHANGES[random.integers(len(_CHANGES))], float(random.choice([-x, x])) / most)
            for x in self._magnitudes()
        ]
        return {"changes": changes}

    def transform(self, inpt: Any, params: Params) -> Any:
        size_of(inpt)
        for name, strength in params["changes"]:
            inpt = (self._warped if name in _WARPS else self._coloured)(inpt, name, strength)
        return inpt

    def _warped(self, picture: Any, name: str, strength: float) -> Any:
        way, fill = self.interpolation, fill_for(picture, self.fill)
        if name == "rotate":
            return functional.rotate(picture, strength * self._degrees, way, fill=fill)
        axis, shift, shear = "xy".index(name[-1]), [0, 0], [0.0, 0.0]
        if name.startswith("shift"):
            shift[axis] = int(strength * self._shift(size_of(picture)[1 - axis]))
        else:
            shear[axis] = math.degrees(math.atan(strength * self._shear))
        return functional.affine(picture, 0, shift, 1, shear, way, fill, center=(0, 0))

    def _coloured(self, picture: Any, name: str, strength: float) -> Any:
        if name in _ENHANCEMENTS:
            return getattr(functional, f"adjust_{name}")(picture, 1 + strength * self._enhancement)
        if name == "posterize":
            return functional.posterize(picture, 8 - round(abs(strength) * self._lost_bits))
        if name == "solarize":
            white = white_of(picture) if isinstance(picture, Tensor) else 255
            return functional.solarize(picture, white * (1 - abs(strength)))
        return picture if name == "none" else getattr(functional, name)(picture)


class RandAugment(_Augment):
    """`num_ops` changes, each at the strength `magnitude`, after Cubuk et al."""

    _shear, _degrees, _enhancement, _lost_bits = 0.3, 30, 0.9, 4

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: str | int = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise ArgumentError(f"magnitude is from 0 to {num_magnitude_bins - 1}, not {magnitude}")
        self.num_ops, self.magnitude = whole_number("num_ops", num_ops), magnitude

    def _magnitudes(self) -> list[int]:
        return [self.magnitude] * self.num_ops

    def _shift(self, length: int) -> float:
        return length * 150 / 331


class TrivialAugmentWide(_Augment):
    """One change at a random strength, after Müller and Hutter."""

    _shear, _degrees, _enhancement, _lost_bits = 0.99, 135, 0.99, 6

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: str | int = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _magnitudes(self) -> list[int]:
        return [int(stream().integers(self.num_magnitude_bins))]

    def _shift(self, length: int) -> float:
        return 32
