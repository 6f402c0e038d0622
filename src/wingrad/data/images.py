"""From a photo on disk to a network's input."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, FileError

if TYPE_CHECKING:
    from PIL.Image import Image

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
_MAX_ASPECT = 16


def read_image(path: str | os.PathLike[str]) -> Image:
    """The photo as a viewer shows it: upright, in 8-bit RGB, and white where it is transparent."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path) as stored:
            stored.load()
            return _to_rgb(ImageOps.exif_transpose(stored))
    except UnidentifiedImageError:
        problem = "it is not an image in a known format; convert it to JPEG or PNG"
    except Exception as error:  # Pillow's decoders raise half a dozen kinds on damaged data
        problem = getattr(error, "strerror", None) or (
            f"{error}; copy it again from its source, or save it anew as JPEG or PNG"
        )
    raise FileError(f"cannot read the photo {os.fspath(path)}: {problem}")


def _to_rgb(image: Image) -> Image:
    from PIL import Image

    if image.mode == "F":
        raise ValueError("its floating-point pixels do not say which value is white")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, which turns nearly all of it white.
        levels = np.asarray(image).clip(0, 65535) / 257
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class Preprocessing:
    """Resizes the short side to `size / crop_pct`, crops the centre to `size`, and normalises."""

    size: int = 224
    crop_pct: float = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 1:
            raise ArgumentError(f"the size must be a positive integer, not {self.size!r}")
        if not 0 < self.crop_pct <= 1:
            raise ArgumentError(f"crop_pct must be above 0 and at most 1, not {self.crop_pct}")
        if self.interpolation not in _INTERPOLATIONS:
            raise ArgumentError(
                f"the interpolation {self.interpolation!r} is none of {', '.join(_INTERPOLATIONS)}"
            )
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise ArgumentError(
                f"mean and std need three values each, std above 0, not {self.mean} and {self.std}"
            )

    def __call__(self, image: Image) -> Tensor:
        """A float32 tensor of shape (3, size, size)."""
        from PIL.Image import Resampling

        image = _to_rgb(image)
        short, target = min(image.size), int(self.size / self.crop_pct)
        # Enlarging the whole of a thin strip could take gigabytes, for pixels that the crop drops.
        image = _crop_centre(image, *(min(side, _MAX_ASPECT * short) for side in image.size))
        width, height = (target * side // short for side in image.size)
        image = image.resize((width, height), Resampling[self.interpolation.upper()])
        pixels = np.asarray(_crop_centre(image, self.size, self.size), np.float32) / 255
        pixels = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return from_array(pixels.transpose(2, 0, 1))


def _crop_centre(image: Image, width: int, height: int) -> Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
