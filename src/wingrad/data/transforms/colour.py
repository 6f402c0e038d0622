"""Changes of colour."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageEnhance

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.data.randomness import stream
from wingrad.data.transforms.basic import Transform
from wingrad.data.transforms.geometry import interval
from wingrad.data.transforms.pixels import Picture, like, size_of
from wingrad.errors import ArgumentError, ShapeError

Amount = float | Sequence[float]
_ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


class Grayscale(Transform):
    """The luma of ITU-R 601, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ArgumentError(f"num_output_channels is 1 or 3, not {num_output_channels}")
        self.num_output_channels = num_output_channels

    def __call__(self, img: Picture) -> Picture:
        size_of(img)
        if isinstance(img, Tensor):
            return like(img, _luma(_channels(img)).repeat(self.num_output_channels, -3))
        return img.convert("L").convert("L" if self.num_output_channels == 1 else "RGB")


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue, in random order.

    An amount `a` gives a factor from 1 - a to 1 + a, or for hue a shift of up to `a` turns either
    way; a pair gives the range itself. Float tensors are taken to lie from 0 to 1.
    """

    def __init__(
        self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0
    ) -> None:
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        self.hue = interval("hue", hue if isinstance(hue, Sequence) else (-hue, hue), -0.5, 0.5)

    def __call__(self, img: Picture) -> Picture:
        size_of(img)
        random, names = stream(), [*_ENHANCERS, "hue"]
        random.shuffle(names)
        for name in names:
            amount = random.uniform(*getattr(self, name))
            if amount == (0 if name == "hue" else 1):
                continue
            if isinstance(img, Tensor):
                img = _adjust_tensor(img, name, amount)
            else:
                img = _adjust_image(img, name, amount)
        return img


def _factors(name: str, amount: Amount) -> tuple[float, float]:
    bounds = amount if isinstance(amount, Sequence) else (max(0, 1 - amount), 1 + amount)
    return interval(name, bounds, 0, math.inf)


def _adjust_image(image: Image.Image, name: str, amount: float) -> Image.Image:
    if image.mode == "P":
        image = image.convert("RGB")
    if name != "hue":
        return _ENHANCERS[name](image).enhance(amount)
    if len(image.getbands()) < 3:
        return image
    hue, *others = image.convert("RGB").convert("HSV").split()
    shift = round(amount * 255)  # Pillow's hues 0 and 255 are both red
    hue = hue.point([(level + shift) % 255 for level in range(256)])
    turned = Image.merge("HSV", (hue, *others)).convert("RGB")
    if image.mode == "RGBA":
        turned.putalpha(image.getchannel("A"))
    return turned.convert(image.mode)


def _adjust_tensor(image: Tensor, name: str, amount: float) -> Tensor:
    values = _channels(image)
    if name == "hue":
        return like(image, _turn_hue(values, amount)) if values.shape[-3] == 3 else image
    # A factor of 0 leaves black, the mean grey, or each pixel's own grey.
    base = 0 if name == "brightness" else _luma(values)
    if name == "contrast":
        base = np.mean(base, (-2, -1), keepdims=True)
    white = 1 if image.is_floating_point() else 255
    return like(image, (amount * values + (1 - amount) * base).clip(0, white))


def _channels(image: Tensor) -> Array:
    if image.ndim < 3 or image.shape[-3] not in (1, 3):
        raise ShapeError(f"colours need the shape (..., 1 or 3, height, width), not {image.shape}")
    return image.numpy().astype(np.promote_types(image.dtype.numpy, np.float32), copy=False)


def _luma(values: Array) -> Array:
    if values.shape[-3] == 1:
        return values
    red, green, blue = np.split(values, 3, -3)
    luma: Array = 0.299 * red + 0.587 * green + 0.114 * blue
    return luma


def _turn_hue(values: Array, turns: float) -> Array:
    """Through HSV, with the hue in sixths of a turn. Value and chroma stay as they are."""
    red, green, blue = np.split(values, 3, -3)
    value = values.max(-3, keepdims=True)
    chroma = value - values.min(-3, keepdims=True)
    scale = np.where(chroma == 0, 1, chroma)
    hue = 6 * turns + np.select(
        [value == red, value == green],
        [(green - blue) / scale, 2 + (blue - red) / scale],
        4 + (red - green) / scale,
    )
    phase = (hue + np.array([5, 3, 1], values.dtype).reshape(3, 1, 1)) % 6
    turned: Array = value - chroma * np.minimum(phase, 4 - phase).clip(0, 1)
    return turned
