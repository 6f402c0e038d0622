"""Chains of transforms, and the way from an image to a network's input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import tensor


class Transform:
    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class Compose(Transform):
    """One transform after another."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms)
        for transform in self.transforms:
            if isinstance(transform, type) and issubclass(transform, Transform):
                raise ArgumentError(f"write {transform.__name__}(), with its brackets")

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class Lambda(Transform):
    """Any function as a transform."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """An image, or an array (height, width, channels), as a tensor (channels, height, width).

    Bytes become float32 from 0 to 1, and other dtypes keep their values. A palette image, such as
    a mask, gives its indices over 255 in one channel; for its colours, `convert("RGB")` it first.
    """

    def __call__(self, pic: Image.Image | Array) -> Tensor:
        if isinstance(pic, Image.Image):
            # torchvision's int16 would turn the upper half of 16-bit values negative.
            dtype = np.int32 if pic.mode.startswith("I") else None
            pic = np.asarray(pic.convert("L") if pic.mode == "1" else pic, dtype)
        if not isinstance(pic, np.ndarray):
            raise DTypeError(f"ToTensor takes a Pillow image or an array, not {type(pic).__name__}")
        if pic.ndim not in (2, 3):
            raise ShapeError(f"ToTensor takes (height, width[, channels]), not {pic.shape}")
        planes = np.atleast_3d(pic).transpose(2, 0, 1)
        if planes.dtype != np.uint8:
            return tensor(np.ascontiguousarray(planes))
        values = planes.astype(np.float32, order="C")
        values /= 255
        return from_array(values)


class Normalize(Transform):
    """`(tensor - mean) / std`, with one value of each for every channel, or one for all."""

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False
    ) -> None:
        self.mean, self.std, self.inplace = mean, std, inplace
        if not np.asarray(std).all():
            raise ArgumentError(f"std must not be 0, but is {std}")

    def __call__(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            kind = type(img).__name__
            raise DTypeError(f"Normalize takes a float tensor, not {kind}; put ToTensor() first")
        if not img.is_floating_point():
            bits = 8 if img.dtype.numpy == np.uint8 else 16
            raise DTypeError(
                f"Normalize takes a float tensor, not {img.dtype}; first divide it by the value of "
                f"white, as Lambda(lambda x: x / {2**bits - 1}) does for an image of {bits} bits"
            )
        mean, std = (
            np.array(values, img.dtype.numpy).reshape(-1, 1, 1) for values in (self.mean, self.std)
        )
        if img.ndim < 3 or not {len(mean), len(std)} <= {1, img.shape[-3]}:
            raise ShapeError(
                f"Normalize has {len(mean)} means and {len(std)} deviations, which do not fit "
                f"the shape {img.shape}; give one of each for every channel"
            )
        result = (img - from_array(mean)) / from_array(std)
        return img.copy_(result) if self.inplace else result
