"""From a photo to the input of a model whose file does not say how it was trained."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL.Image import Resampling

from wingrad.core.op import Array
from wingrad.data.images import Photo, read_image
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError
from wingrad.onnx.signature import Port

_DESCRIPTIONS = {
    "imagenet": "normalised as for ImageNet",
    "unit": "scaled to 0..1",
    "signed": "scaled to -1..1",
    "raw": "left at 0..255",
}


class PhotoInput:
    """The layout, size and colours come from the input's declared shape."""

    def __init__(
        self, ports: Sequence[Port], pixels: str | None, bgr: bool, size: tuple[int, int] | None
    ) -> None:
        shape = ports[0].shape if len(ports) == 1 else None
        if shape and len(shape) == 4 and not any(isinstance(size, int) for size in shape[1:]):
            shape = (shape[0], 3, *shape[2:])  # transformers' exports leave the channels open too
        if shape is None or len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
            raise ArgumentError(
                f"the model takes {', '.join(map(str, ports)) or 'no input'}, which is not "
                "one batch of images with 1 or 3 channels; give its inputs as .npy or .npz files"
            )
        self.channels_first = shape[1] in (1, 3)
        self.is_grey = shape[1 if self.channels_first else 3] == 1
        height, width = shape[2:] if self.channels_first else shape[1:3]
        declared = (height, width) if isinstance(height, int) and isinstance(width, int) else None
        if size and declared and size != declared:
            raise ArgumentError(f"the model fixes the sizes of {ports[0]}; leave out --size")
        if bgr and self.is_grey:
            raise ArgumentError(f"--bgr does not suit the input {ports[0]}, which is grey")
        self.size, self.bgr = size or declared, bgr
        self.is_float = bool(ports[0].dtype and ports[0].dtype.is_floating_point)
        usual = "raw" if not self.is_float else "unit" if self.is_grey else "imagenet"
        self._pixels = pixels or usual
        if (self._pixels == "imagenet" and self.is_grey) or (pixels and pixels != usual == "raw"):
            raise ArgumentError(f"--pixels {pixels} does not suit the input {ports[0]}")

    @property
    def scaling(self) -> str:
        return _DESCRIPTIONS[self._pixels]

    @property
    def normalization(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the deviation that scale values of 0..1 in this way."""
        if self._pixels == "imagenet":
            return Preprocessing.mean, Preprocessing.std
        mean, std = {"unit": (0.0, 1.0), "signed": (0.5, 0.5), "raw": (0.0, 1 / 255)}[self._pixels]
        return (mean,) * 3, (std,) * 3

    def __str__(self) -> str:
        colours = "grey" if self.is_grey else "BGR" if self.bgr else "RGB"
        size = "{}x{}".format(*self.size) if self.size else "at their own size"
        is_cropped = self._pixels == "imagenet" and self.size and len(set(self.size)) == 1
        part = " from the centre" if is_cropped else ""
        return f"{colours}, {size}{part}, {self.scaling}"

    def __call__(self, photo: Photo) -> Array:
        image, size = read_image(photo), self.size
        if self._pixels == "imagenet" and size and size[0] == size[1]:
            pixels = Preprocessing(size[0])(image).numpy().transpose(1, 2, 0)
        else:
            image = image.convert("L") if self.is_grey else image
            image = image.resize(size[::-1], Resampling.BILINEAR) if size else image
            pixels = self._scaled(np.atleast_3d(np.asarray(image)))
        pixels = pixels[..., ::-1] if self.bgr else pixels
        return (pixels.transpose(2, 0, 1) if self.channels_first else pixels)[None]

    def _scaled(self, levels: Array) -> Array:
        if self._pixels == "raw":
            return levels
        unit = levels.astype(np.float32) / 255
        if self._pixels == "imagenet":
            return ((unit - Preprocessing.mean) / Preprocessing.std).astype(np.float32)
        return unit if self._pixels == "unit" else unit * 2 - 1
