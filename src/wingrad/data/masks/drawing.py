"""Masks drawn over their photos."""

from __future__ import annotations

from colorsys import hsv_to_rgb

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.data.masks.coding import VOID
from wingrad.data.masks.scaling import resampled

Colour = tuple[int, int, int]

VOID_COLOUR = (255, 255, 255)
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_FIRST = (
    *((230, 159, 0), (86, 180, 233), (0, 158, 115), (204, 121, 167)),
    *((240, 228, 66), (0, 114, 178), (213, 94, 0)),
)
_GOLDEN = 0.618034  # steps of this many turns keep any number of hues far apart
_OPACITY = 0.7


def colour_of(label: int) -> Colour | None:
    """The first class, which is the background as a rule, has none."""
    if label == VOID:
        return VOID_COLOUR
    if label <= len(_FIRST):
        return _FIRST[label - 1] if label else None
    red, green, blue = hsv_to_rgb(label * _GOLDEN % 1, 0.9 - 0.25 * (label % 3), 255)
    return round(red), round(green), round(blue)


def overlay(photo: Image.Image, classes: Array, longest: int = 320) -> Image.Image:
    """The photo in grey, with each pixel in its class's colour, and a long side of `longest`."""
    size = fitted(photo.size, longest)
    labels = resampled(classes, size)
    pixels = np.asarray(photo.resize(size).convert("L").convert("RGB"), np.float32) * 0.75
    for label in np.unique(labels).tolist():
        if (colour := colour_of(label)) is not None:
            inside = labels == label
            pixels[inside] += _OPACITY * (colour - pixels[inside])
    return Image.fromarray(pixels.astype(np.uint8))


def fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    width, height = (max(1, round(side * longest / max(size))) for side in size)
    return width, height
