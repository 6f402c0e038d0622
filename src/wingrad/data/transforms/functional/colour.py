"""Changes of colour. Float tensors are taken to lie from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from wingrad.core.dtype import uint8
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.data.transforms.functional.conversion import convert_image_dtype, get_dimensions
from wingrad.data.transforms.functional.pixels import (
    Picture,
    as_floats,
    like,
    needs_ops,
    size_of,
    spares_masks,
    values_of,
    white_of,
)
from wingrad.errors import ArgumentError, ShapeError


@spares_masks
def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The luma of ITU-R 601, in one channel or in three equal ones."""
    require_grey_channels(num_output_channels)
    if isinstance(img, Tensor):
        return like(img, _luma(_channels(img))[..., [0] * num_output_channels, :, :])
    return _coloured(img).convert("L").convert("L" if num_output_channels == 1 else "RGB")


def require_grey_channels(count: int) -> None:
    if count not in (1, 3):
        raise ArgumentError(f"num_output_channels is 1 or 3, not {count}")


@spares_masks
def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """A factor of 0 gives black, and 1 the image as it is."""
    return _enhanced(img, brightness_factor, ImageEnhance.Brightness, lambda _: 0)


@spares_masks
def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """A factor of 0 gives the image's mean grey, and 1 the image as it is."""
    return _enhanced(
        img,
        contrast_factor,
        ImageEnhance.Contrast,
        lambda x: _luma(x).mean((-2, -1), keepdims=True),
    )


@spares_masks
def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """A factor of 0 gives each pixel's own grey, and 1 the image as it is."""
    return _enhanced(img, saturation_factor, ImageEnhance.Color, _luma)


@spares_masks
def adjust_sharpness(img: Picture, sharpness_factor: float) -> Picture:
    """A factor of 0 blurs the image a little, 1 leaves it as it is, and 2 sharpens it."""
    return _enhanced(img, sharpness_factor, ImageEnhance.Sharpness, _smoothed)


def _enhanced(img: Picture, factor: float, enhancer: Any, base: Callable[[Array], Any]) -> Picture:
    if not factor >= 0:
        raise ArgumentError(f"the factor must be at least 0, not {factor}")
    if not isinstance(img, Tensor):
        return enhancer(_coloured(img)).enhance(factor)  # type: ignore[no-any-return]
    values, white = _channels(img), 1 if img.is_floating_point() else 255
    return like(img, (factor * values + (1 - factor) * base(values)).clip(0, white))


@spares_masks
def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turns each colour about the colour wheel, by up to half a turn either way."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ArgumentError(f"hue_factor must be from -0.5 to 0.5, not {hue_factor}")
    if isinstance(img, Tensor):
        values = _channels(img, "adjust_hue")
        return like(img, _turn_hue(values, hue_factor)) if values.shape[-3] == 3 else img
    if len((img := _coloured(img)).getbands()) < 3:
        return img
    hue, *others = img.convert("RGB").convert("HSV").split()
    shift = round(hue_factor * 255)  # Pillow's hues 0 and 255 are both red
    hue = hue.point([(level + shift) % 255 for level in range(256)])
    turned = Image.merge("HSV", (hue, *others)).convert("RGB")
    if img.mode == "RGBA":
        turned.putalpha(img.getchannel("A"))
    return turned.convert(img.mode)


@spares_masks
def adjust_gamma(img: Picture, gamma: float, gain: float = 1) -> Picture:
    """`gain * value ** gamma`, on a scale of 0 to 1. A `gamma` above 1 darkens the shadows."""
    if not gamma >= 0:
        raise ArgumentError(f"gamma must be at least 0, not {gamma}")
    if isinstance(img, Tensor):
        values = img if img.is_floating_point() else convert_image_dtype(img)
        return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)
    levels = [int(255.999 * min(1, gain * (level / 255) ** gamma)) for level in range(256)]
    return (img := _coloured(img)).point(levels * get_dimensions(img)[0])


@spares_masks
def invert(img: Picture) -> Picture:
    """The negative, in which black and white change places."""
    return white_of(img) - img if isinstance(img, Tensor) else ImageOps.invert(_coloured(img))


@spares_masks
def solarize(img: Picture, threshold: float) -> Picture:
    """Inverts the values that reach `threshold`, which is on the image's own scale."""
    if isinstance(img, Tensor):
        return img.where(img < threshold, white_of(img) - img)
    return ImageOps.solarize(_coloured(img), threshold)  # type: ignore[arg-type]


@spares_masks
def posterize(img: Picture, bits: int) -> Picture:
    """Leaves `2 ** bits` levels in each channel, by rounding down."""
    if not 0 <= bits <= 8:
        raise ArgumentError(f"bits must be from 0 to 8, not {bits}")
    if not isinstance(img, Tensor):
        return ImageOps.posterize(_coloured(img), bits)
    levels = 1 << bits
    if img.is_floating_point():
        return (img * levels).floor().clamp(0, levels - 1) / levels
    step = (white_of(img) + 1) // levels
    return img // step * step if bits else img * 0


@spares_masks
def autocontrast(img: Picture) -> Picture:
    """Stretches each channel so that its darkest value is black and its lightest white."""
    if not isinstance(img, Tensor):
        return ImageOps.autocontrast(_coloured(img))
    values = _channels(img, "autocontrast")
    low, spread = values.min((-2, -1), keepdims=True), np.ptp(values, (-2, -1), keepdims=True)
    stretched = (values - low) / np.where(spread == 0, 1, spread) * white_of(img)
    return like(img, np.where(spread == 0, values, stretched))


@spares_masks
def equalize(img: Picture) -> Picture:
    """Maps each channel's 256 levels so that its histogram is about flat."""
    if not isinstance(img, Tensor):
        return ImageOps.equalize(_coloured(img))
    planes = values_of(convert_image_dtype(img, uint8), "equalize").reshape(-1, *size_of(img))
    levelled = np.array([ImageOps.equalize(Image.fromarray(plane)) for plane in planes])
    return convert_image_dtype(from_array(levelled.reshape(img.shape)), img.dtype)


def _coloured(image: Image.Image) -> Image.Image:
    size_of(image)
    return image.convert("RGB") if image.mode == "P" else image


def _smoothed(values: Array) -> Array:
    """Pillow's SMOOTH: a box of 3 by 3 whose middle counts five times. The border stays."""
    rows = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
    box, result = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:], values * 1
    result[..., 1:-1, 1:-1] = (box + 4 * values[..., 1:-1, 1:-1]) / 13
    return result


def _channels(image: Tensor, numpy_only: str = "") -> Any:
    """As floats. Inside a model they stay a tensor, unless for a change that is `numpy_only`."""
    if image.ndim < 3 or image.shape[-3] not in (1, 3):
        raise ShapeError(f"colours need the shape (..., 1 or 3, height, width), not {image.shape}")
    if needs_ops(image) and not numpy_only:
        return as_floats(image)
    values = values_of(image, numpy_only)
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def _luma(values: Array) -> Array:
    if values.shape[-3] == 1:
        return values
    red, green, blue = (values[..., at : at + 1, :, :] for at in range(3))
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
