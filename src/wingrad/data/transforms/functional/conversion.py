"""Between Pillow images, arrays and tensors, and between dtypes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from wingrad.core.dtype import DType, float32, uint8
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.data.transforms import tv_tensors
from wingrad.data.transforms.functional.pixels import (
    Picture,
    keeps_mark,
    size_of,
    spares_masks,
    white_of,
)
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import tensor


def get_dimensions(img: Picture) -> list[int]:
    """[channels, height, width]."""
    size = size_of(img)
    if isinstance(img, Tensor):
        return [img.shape[-3] if img.ndim > 2 else 1, *size]
    return [len(img.getbands()), *size]


def get_image_size(img: Picture) -> list[int]:
    """[width, height], in Pillow's order."""
    return list(size_of(img)[::-1])


def get_size(inpt: Picture) -> list[int]:
    """[height, width], in a tensor's order."""
    return list(size_of(inpt))


def get_image_num_channels(img: Picture) -> int:
    """A Pillow image's bands; or a tensor's third size from the end, and 1 if it has none."""
    return get_dimensions(img)[0]


def _planes(pic: Image.Image | Array, caller: str) -> Array:
    if isinstance(pic, Image.Image):
        return tv_tensors.planes_of(pic)
    if not isinstance(pic, np.ndarray):
        raise DTypeError(f"{caller} takes a Pillow image or an array, not {type(pic).__name__}")
    if pic.ndim not in (2, 3):
        raise ShapeError(f"{caller} takes (height, width[, channels]), not {pic.shape}")
    return np.ascontiguousarray(np.atleast_3d(pic).transpose(2, 0, 1))


def to_tensor(pic: Image.Image | Array) -> Tensor:
    """An image, or an array (height, width, channels), as a tensor (channels, height, width).

    Bytes become float32 from 0 to 1, and other dtypes keep their values. A palette image, such as
    a mask, gives its indices over 255 in one channel; for its colours, `convert("RGB")` it first.
    """
    if isinstance(pic, Image.Image) and pic.mode == "1":
        pic = pic.convert("L")
    if (planes := _planes(pic, "ToTensor")).dtype != np.uint8:
        return tensor(planes)
    values = planes.astype(np.float32)
    values /= 255
    return from_array(values)


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """A tensor (channels, height, width) of the image's own values, usually in uint8."""
    return tensor(_planes(pic, "pil_to_tensor"))


def to_image(inpt: Picture | Array) -> tv_tensors.Image:
    """`pil_to_tensor` for arrays and tensors too, with a result that is marked as an `Image`."""
    return tv_tensors.Image(inpt if isinstance(inpt, Tensor) else _planes(inpt, "ToImage"))


def to_pil_image(pic: Tensor | Array, mode: str | None = None) -> Image.Image:
    """Undoes `to_tensor`. Floats from 0 to 1 are clipped and become bytes, unless `mode` is "F"."""
    values = pic.numpy(force=True) if isinstance(pic, Tensor) else pic
    if not isinstance(values, np.ndarray):
        raise DTypeError(f"to_pil_image takes a tensor or an array, not {type(pic).__name__}")
    if isinstance(pic, Tensor) and values.ndim == 3:
        values = values.transpose(1, 2, 0)
    if values.ndim not in (2, 3) or np.atleast_3d(values).shape[2] > 4:
        raise ShapeError(f"to_pil_image takes one image of 1 to 4 channels, not {pic.shape}")
    if values.dtype.kind == "f" and mode != "F":
        values = (values.clip(0, 1) * 255).astype(np.uint8)
    elif values.dtype.kind in "fi":
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    elif values.ndim == 3 and values.dtype != np.uint8:
        raise DTypeError(f"a Pillow image of several channels holds bytes, not {pic.dtype}")
    image = Image.fromarray(values)
    if mode in (None, image.mode):
        return image
    if values.dtype != np.uint8 or Image.getmodebands(mode) != len(image.getbands()):
        raise ArgumentError(f"the mode {mode!r} does not fit {pic.dtype} of shape {pic.shape}")
    return Image.frombytes(mode, image.size, values.tobytes())


@spares_masks
def convert_image_dtype(image: Tensor, dtype: DType = float32) -> Tensor:
    """The same colours in another dtype, whose white is 1 or its largest integer."""
    if not isinstance(image, Tensor):
        raise DTypeError(
            f"only a tensor has a dtype, not {type(image).__name__}; put ToImage() first"
        )
    old, new = white_of(image), white_of(image.new_zeros((), dtype=dtype))
    if old == new:
        return image.to(dtype)
    if new == 1:
        return (image.to(dtype if old == 255 else float32) / float(old)).to(dtype)
    if old == 1:  # each integer gets an equal share of the range
        values = image if dtype is uint8 and image.dtype is float32 else image.double()
        return (values * min(new + 0.999, np.nextafter(new + 1.0, 0).item())).to(dtype)
    if old > new:
        return (image // ((old + 1) // (new + 1))).to(dtype)
    return image.to(dtype) * ((new + 1) // (old + 1))


@keeps_mark
def to_dtype(inpt: Tensor, dtype: DType = float32, scale: bool = False) -> Tensor:
    """A cast, which with `scale` is `convert_image_dtype`. A `Mask` is never scaled."""
    is_cast = isinstance(inpt, tv_tensors.Mask) or (isinstance(inpt, Tensor) and not scale)
    return inpt.to(dtype) if is_cast else convert_image_dtype(inpt, dtype)


@spares_masks
def normalize(
    tensor: Tensor,
    mean: float | Sequence[float],
    std: float | Sequence[float],
    inplace: bool = False,
) -> Tensor:
    """`(tensor - mean) / std`, with one value of each for every channel, or one for all."""
    if not isinstance(tensor, Tensor):
        kind = type(tensor).__name__
        raise DTypeError(f"Normalize takes a float tensor, not {kind}; put ToTensor() first")
    if not tensor.is_floating_point():
        bits = 8 if tensor.dtype is uint8 else 16
        raise DTypeError(
            f"Normalize takes a float tensor, not {tensor.dtype}; first divide it by the value of "
            f"white, as Lambda(lambda x: x / {2**bits - 1}) does for an image of {bits} bits"
        )
    require_deviations(std)
    means, stds = (np.asarray(x).astype(tensor.dtype.numpy).reshape(-1, 1, 1) for x in (mean, std))
    if tensor.ndim < 3 or not {len(means), len(stds)} <= {1, tensor.shape[-3]}:
        raise ShapeError(
            f"Normalize has {len(means)} means and {len(stds)} deviations, which do not fit "
            f"the shape {tensor.shape}; give one of each for every channel"
        )
    result = (tensor - from_array(means).to(tensor.device)) / from_array(stds).to(tensor.device)
    return tensor.copy_(result) if inplace else result


def require_deviations(std: float | Sequence[float]) -> None:
    if not np.asarray(std).all():
        raise ArgumentError(f"std must not be 0, but is {std}")
