"""From a photo to a network's input."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wingrad.core.tensor import Tensor, from_array
from wingrad.data.images import cropped, to_rgb
from wingrad.errors import ArgumentError, DTypeError

if TYPE_CHECKING:
    from PIL.Image import Image

_CHOICES = {
    "interpolation": ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"),
    "crop_mode": ("center", "squash", "border"),
    "crop_rounding": ("even", "down"),
}
_MAX_ASPECT = 16


@dataclass(frozen=True)
class Preprocessing:
    """Resizes a photo to `size / crop_pct`, crops the centre to `size`, and normalises.

    `crop_mode` says which side is resized to that length: the short one ("center"), both
    ("squash"), or the long one ("border", which pads with the mean colour). Where the crop would
    start between two pixels, `crop_rounding` is "even" as in timm or "down" as in transformers.
    """

    size: int = 224
    crop_pct: float = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop_mode: str = "center"
    crop_rounding: str = "even"

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 1:
            raise ArgumentError(f"the size must be a positive integer, not {self.size!r}")
        if not 0 < self.crop_pct <= 1:
            raise ArgumentError(f"crop_pct must be above 0 and at most 1, not {self.crop_pct}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ArgumentError(f"the {name} {value!r} is none of {', '.join(choices)}")
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise ArgumentError(
                f"mean and std need three values each, std above 0, not {self.mean} and {self.std}"
            )

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Preprocessing:
        """From its fields as JSON holds them."""
        return cls(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"])})

    def __call__(self, image: Image) -> Tensor:
        """A float32 tensor of shape (3, size, size)."""
        from PIL.Image import Image

        if not isinstance(image, Image):
            raise DTypeError(
                f"preprocessing takes a Pillow image, not {type(image).__name__}; "
                "use wg.data.read_image(path), or PIL.Image.fromarray(array)"
            )
        if image.mode != "RGB" or image.has_transparency_data:
            image = to_rgb(image)
        square = self._centre(self._resized(image), self.size, self.size)
        # NumPy is several times faster along whole planes than along rows of three colours.
        planes = np.asarray(square).transpose(2, 0, 1).astype(np.float32, order="C")
        planes /= 255
        planes -= np.array(self.mean, np.float32)[:, None, None]
        planes /= np.array(self.std, np.float32)[:, None, None]
        return from_array(planes)

    def _resized(self, image: Image) -> Image:
        from PIL.Image import Resampling

        target, method = int(self.size / self.crop_pct), Resampling[self.interpolation.upper()]
        if self.crop_mode == "squash":
            return image.resize((target, target), method)
        if self.crop_mode == "border":
            shrink = max(image.size) / target
            width, height = (max(1, round(side / shrink)) for side in image.size)
            return self._padded(image.resize((width, height), method))
        short = min(image.size)
        if max(image.size) > _MAX_ASPECT * short:
            # Enlarging all of a thin strip could take gigabytes, for pixels that the crop drops.
            image = self._centre(image, *(min(side, _MAX_ASPECT * short) for side in image.size))
        width, height = (target * side // short for side in image.size)
        return image.resize((width, height), method)

    def _padded(self, image: Image) -> Image:
        from PIL import Image

        width, height = (max(side, self.size) for side in image.size)
        canvas = Image.new("RGB", (width, height), tuple(round(255 * each) for each in self.mean))
        canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
        return canvas

    def _centre(self, image: Image, width: int, height: int) -> Image:
        spare = image.width - width, image.height - height
        left, top = (round(n / 2) if self.crop_rounding == "even" else n // 2 for n in spare)
        return cropped(image, (left, top, left + width, top + height))


def crop_pct_of(size: int, resized: int) -> float:
    """The `crop_pct` with which a crop of `size` is taken from a side of exactly `resized`."""
    share = size / resized
    return share if int(size / share) == resized else math.nextafter(share, 0)
