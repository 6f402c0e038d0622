"""Tensors that tell a transform what they hold. Ops but `to`, `clone` and `detach` drop that."""

from __future__ import annotations

from typing import Any

import numpy as np
import PIL.Image

from wingrad.core.dtype import DType
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.ops.creation import tensor
from wingrad.ops.exchange import initialize

__all__ = ["Image", "Mask"]


def planes_of(image: PIL.Image.Image) -> Array:
    """(bands, height, width). torchvision's int16 would turn half of the 16-bit values negative."""
    values = np.asarray(image, np.int32 if image.mode.startswith("I") else None)
    if image.mode == "1":  # Pillow's True is a byte of 255, which NumPy's is not
        values = values.view(np.uint8) > 0
    return np.ascontiguousarray(np.atleast_3d(values).transpose(2, 0, 1))


class Marked(Tensor):
    def __init__(self, data: Any, *, dtype: DType | None = None) -> None:
        if not isinstance(data, Tensor):
            data = tensor(planes_of(data) if isinstance(data, PIL.Image.Image) else data)
        if data.ndim < 2:
            raise ShapeError(f"an image has a height and a width, unlike the shape {data.shape}")
        initialize(self, Tensor.detach(data).to(dtype or data.dtype), requires_grad=False)

    def _marked(self, result: Any) -> Any:
        is_plain = type(result) is Tensor and not result.requires_grad
        return type(self)(result) if is_plain else result

    def to(self, *args: Any, **options: Any) -> Any:
        return self._marked(super().to(*args, **options))

    def clone(self, **options: Any) -> Any:
        return self._marked(super().clone(**options))

    def detach(self) -> Any:
        return self._marked(super().detach())


class Image(Marked):
    """An image (..., channels, height, width). Of plain tensors, only the first counts as one."""

    def __init__(self, data: Any, *, dtype: DType | None = None) -> None:
        marked = Marked(data, dtype=dtype)
        super().__init__(marked[None] if marked.ndim == 2 else marked)


class Mask(Marked):
    """Labels (..., height, width), from a tensor, an array or a Pillow image's values or indices.

    A transform moves them with their image, takes the nearest where it would blend, and leaves
    them alone where it changes colours.

    ```python
    from wingrad.data import transforms

    image, labels = wg.rand(3, 8, 8), wg.randint(5, (8, 8))
    turn = transforms.RandomRotation((45, 45), "bilinear", fill={transforms.Mask: 255, "others": 0})
    image, labels = turn(image, transforms.Mask(labels))
    assert labels[0, 0] == 255 and labels.dtype == wg.int64
    ```
    """
