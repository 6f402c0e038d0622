"""Turning, shearing and tilting. `fill` is for what comes in from beyond the edges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL.Image import Resampling, Transform

from wingrad.data.transforms.functional.pixels import (
    Fill,
    InterpolationMode,
    Picture,
    keeps_mark,
    resampled,
    resampling,
    size_of,
)
from wingrad.errors import ArgumentError


def checked_filter(interpolation: str | int) -> Resampling:
    method = resampling(interpolation)
    if method not in (Resampling.NEAREST, Resampling.BILINEAR, Resampling.BICUBIC):
        raise ArgumentError(
            f"a rotation or a warp is nearest, bilinear or bicubic, not {method.name}"
        )
    return method


@keeps_mark
def rotate(
    img: Picture,
    angle: float,
    interpolation: str | int = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Picture:
    """Anticlockwise by `angle` degrees, about (x, y) or the middle. `expand` keeps the corners."""
    pivot = None if center is None else (center[0], center[1])
    return resampled(
        img,
        lambda image, way, colour: image.rotate(angle, way, expand, pivot, fillcolor=colour),
        checked_filter(interpolation),
        fill,
    )


@keeps_mark
def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: str | int = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shears along x and y, turns clockwise and scales about `center`; then shifts by (x, y).

    Angles are in degrees. As in torchvision, `rotate` turns the other way.
    """
    if not scale > 0 or len(translate) != 2:
        raise ArgumentError(
            f"affine takes a scale above 0 and a shift (x, y), not {scale} and {translate}"
        )
    shears = list(shear) * (2 // len(shear)) if isinstance(shear, Sequence) else [shear, 0]
    along_x, along_y = np.tan(np.radians(shears))
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    # Pillow asks where each new pixel comes from, so the steps are undone from last to first.
    back = np.array([[1, along_x], [0, 1]]) @ [[1, 0], [along_y, 1]] @ [[cos, sin], [-sin, cos]]
    back /= scale
    pivot = np.array(size_of(img)[::-1]) / 2 if center is None else np.array(center)
    matrix = np.column_stack([back, pivot - back @ (pivot + translate)])
    return _warped(img, Transform.AFFINE, matrix.ravel().tolist(), interpolation, fill)


@keeps_mark
def perspective(
    img: Picture,
    startpoints: Sequence[Sequence[float]],
    endpoints: Sequence[Sequence[float]],
    interpolation: str | int = InterpolationMode.BILINEAR,
    fill: Fill = None,
) -> Picture:
    """The change of viewpoint that takes four points (x, y) to four others."""
    if not np.shape(startpoints) == np.shape(endpoints) == (4, 2):
        raise ArgumentError("perspective takes four startpoints and four endpoints, each (x, y)")
    # (x, y) comes from (ax + by + c, dx + ey + f) / (gx + hy + 1), which is linear in a to h.
    rows = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    solution = np.linalg.lstsq(np.array(rows), np.ravel(startpoints), rcond=None)[0]
    return _warped(img, Transform.PERSPECTIVE, solution.tolist(), interpolation, fill)


def _warped(
    img: Picture, kind: Transform, numbers: list[float], interpolation: str | int, fill: Fill
) -> Picture:
    return resampled(
        img,
        lambda image, way, colour: image.transform(
            image.size, kind, numbers, way, fillcolor=colour
        ),
        checked_filter(interpolation),
        fill,
    )
