"""Blurring an image, and covering a part of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.data.transforms.functional.conversion import pil_to_tensor, to_pil_image
from wingrad.data.transforms.functional.pixels import (
    Picture,
    Size,
    as_floats,
    like,
    needs_ops,
    pad,
    pair,
    size_of,
    spares_masks,
)
from wingrad.errors import ArgumentError


@spares_masks
def gaussian_blur(
    img: Picture, kernel_size: Size, sigma: float | Sequence[float] | None = None
) -> Picture:
    """With mirrored edges. A pair is (x, y), and `sigma` by default grows with the odd size."""
    size_of(img)
    if isinstance(img, Image.Image):
        img = img.convert("RGB") if img.mode == "P" else img
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)  # type: ignore[arg-type]
    sizes = checked_kernel(kernel_size)
    sigmas = np.broadcast_to(0.15 * np.array(sizes) + 0.35 if sigma is None else sigma, 2)
    if not (sigmas > 0).all():
        raise ArgumentError(f"sigma must be above 0, not {sigma}")
    kernels = [*map(_bell, sizes, sigmas)]  # along the rows, then transposed
    if needs_ops(img):
        return like(img, reduce(_blurred_rows, kernels, as_floats(img)))
    values = img.numpy().astype(np.promote_types(img.dtype.numpy, np.float32))
    for size, kernel in zip(sizes, kernels, strict=True):
        weights = kernel.astype(values.dtype)
        padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(size // 2,) * 2], "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, size, -1)
        values = np.einsum("...k,k", windows, weights).swapaxes(-1, -2)
    return like(img, np.ascontiguousarray(values))


def _bell(size: int, deviation: float) -> Array:
    weights = np.exp(-(((np.arange(size) - size // 2) / deviation) ** 2) / 2)
    bell: Array = weights / weights.sum()
    return bell


def _blurred_rows(image: Tensor, kernel: Array) -> Tensor:
    padded = pad(image, (len(kernel) // 2, 0) * 2, mode="reflect")
    assert isinstance(padded, Tensor)
    return (padded.unfold(-1, len(kernel), 1) @ image.new_tensor(kernel)).mT


def checked_kernel(kernel_size: Size) -> tuple[int, int]:
    sizes = pair(kernel_size, "kernel_size")
    if not all(size % 2 for size in sizes):
        raise ArgumentError(f"kernel_size must be odd, not {kernel_size}")
    return sizes


@spares_masks
def erase(
    img: Picture, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False
) -> Picture:
    """Writes `v` over the `h` rows from row `i` and the `w` columns from column `j`."""
    size_of(img)
    result = (img if inplace else img.clone()) if isinstance(img, Tensor) else pil_to_tensor(img)
    result[..., i : i + h, j : j + w] = v
    return result if isinstance(img, Tensor) else to_pil_image(result, img.mode)
