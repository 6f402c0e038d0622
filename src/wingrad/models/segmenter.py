"""From a photo to the class of each of its pixels."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, overload

from wingrad.core.device import DeviceLike
from wingrad.core.op import Array
from wingrad.data.images import Photo
from wingrad.errors import ArgumentError, WingradError
from wingrad.models.hub import Source
from wingrad.models.predicting import open_predictor
from wingrad.models.predicting.masks import MaskPredictor

if TYPE_CHECKING:
    from PIL.Image import Image


class Segmenter:
    """A U-Net that `wingrad train` has trained on masks: its folder, its export or its int8 file.

    A call takes what `wg.data.read_image` does, or a list of such photos. For each it gives the
    (height, width) uint8 array of its pixels' classes, which index `class_names`. Several threads
    may call at once.

    size: shrink larger photos to this short side for the network; by default as in training.

    ```py
    segment = wg.models.Segmenter("shapes-model")
    classes = segment("photo.jpg")
    segment.to_image(classes).save("mask.png")
    ```
    """

    def __init__(
        self, source: Source, device: DeviceLike = None, *, size: int | None = None
    ) -> None:
        predictor = open_predictor(source, device)
        if not isinstance(predictor, MaskPredictor):
            raise ArgumentError(
                f"{os.fspath(source)} gives {predictor.gives}, not masks; give a folder that "
                "wingrad train has trained on images and masks"
            )
        if size is not None:
            predictor.shrink_to(size)
        self._predictor, self.class_names = predictor, predictor.class_names

    @overload
    def __call__(self, photos: list[Photo] | tuple[Photo, ...]) -> list[Array]: ...
    @overload
    def __call__(self, photos: Photo) -> Array: ...
    def __call__(self, photos: Photo) -> Array | list[Array]:
        """The classes of a photo, or a list with those of each."""
        are_several, masks = isinstance(photos, list | tuple), []
        for mask in self._predictor.stream(photos if are_several else [photos]):
            if isinstance(mask, WingradError):
                raise mask
            masks.append(mask)
        return masks if are_several else masks[0]

    def to_image(self, classes: Array) -> Image:
        """A mask with the values and the palette of those that the model was trained on."""
        return self._predictor.coding.image_of(classes)
