"""The way from an image to a network's input, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from wingrad.core.dtype import DType, float32
from wingrad.core.tensor import Tensor
from wingrad.data.transforms import functional
from wingrad.data.transforms.base import Params, Transform
from wingrad.data.transforms.functional.conversion import require_deviations
from wingrad.data.transforms.tv_tensors import Marked, Mask
from wingrad.errors import ArgumentError


class ToTensor(Transform):
    """An image, or an array (height, width, channels), as a tensor (channels, height, width).

    Bytes become float32 from 0 to 1, and other dtypes keep their values. A palette image, such as
    a mask, gives its indices over 255 in one channel; for its colours, `convert("RGB")` it first.
    """

    _takes_arrays = True

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt if isinstance(inpt, Marked) else functional.to_tensor(inpt)


class PILToTensor(Transform):
    """A Pillow image as a tensor (channels, height, width) of its own values, usually in uint8."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt if isinstance(inpt, Tensor) else functional.pil_to_tensor(inpt)


class ToImage(Transform):
    """`PILToTensor` for arrays and tensors too, with a result that is a `tv_tensors.Image`."""

    _takes_arrays = True

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt if isinstance(inpt, Mask) else functional.to_image(inpt)


class ToPureTensor(Transform):
    """Takes the marks off each `tv_tensors.Image` and `Mask`."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return Tensor.detach(inpt) if isinstance(inpt, Marked) else inpt


class ToPILImage(Transform):
    """Undoes `ToTensor`. Floats from 0 to 1 are clipped and become bytes, unless `mode` is "F"."""

    _takes_arrays = True

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt if isinstance(inpt, Mask) else functional.to_pil_image(inpt, self.mode)


class ConvertImageDtype(Transform):
    """The same colours in another dtype, whose white is 1 or its largest integer."""

    def __init__(self, dtype: DType = float32) -> None:
        self.dtype = dtype

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.convert_image_dtype(inpt, self.dtype)


class ToDtype(Transform):
    """Casts images, and with `scale` keeps their colours, as `ConvertImageDtype` does.

    To cast masks too, give a dict with a dtype or None for each class, or for "others".
    """

    def __init__(
        self, dtype: DType | Mapping[type | str, DType | None], scale: bool = False
    ) -> None:
        self.dtype, self.scale = dtype, scale

    def transform(self, inpt: Any, params: Params) -> Any:
        dtypes = (
            self.dtype if isinstance(self.dtype, Mapping) else {Mask: None, "others": self.dtype}
        )
        if not dtypes.keys() & {type(inpt), "others"}:
            raise ArgumentError(f'ToDtype has no dtype for a {type(inpt).__name__}; add "others"')
        dtype = dtypes.get(type(inpt), dtypes.get("others"))
        return inpt if dtype is None else functional.to_dtype(inpt, dtype, self.scale)


class Normalize(Transform):
    """`(tensor - mean) / std`, with one value of each for every channel, or one for all."""

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False
    ) -> None:
        require_deviations(std)
        self.mean, self.std, self.inplace = mean, std, inplace

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.normalize(inpt, self.mean, self.std, self.inplace)
