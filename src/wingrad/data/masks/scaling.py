"""The photos that a U-Net sees: whole, at a working scale, and normalised."""

from __future__ import annotations

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.data.preprocessing import Preprocessing


def shrunk_size(size: tuple[int, int], short: int) -> tuple[int, int]:
    """With a short side of at most `short`. Nothing is enlarged."""
    scale = min(1, short / min(size))
    return round(size[0] * scale), round(size[1] * scale)


def shrunk(photo: Image.Image, short: int) -> Image.Image:
    size = shrunk_size(photo.size, short)
    return photo if size == photo.size else photo.resize(size, Image.Resampling.BILINEAR)


def resampled(classes: Array, size: tuple[int, int]) -> Array:
    """A mask of this width and height, with the class at the centre of each new pixel."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size[::-1], classes.shape, strict=True)
    )
    scaled: Array = classes.take(rows, 0).take(columns, 1)
    return scaled


def normalised(pixels: Array, steps: Preprocessing) -> Array:
    """(height, width, 3) bytes as (3, height, width) floats."""
    planes: Array = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= 255 * np.array(steps.mean, np.float32)[:, None, None]
    planes /= 255 * np.array(steps.std, np.float32)[:, None, None]
    return planes
