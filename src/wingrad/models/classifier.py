"""From photos to class names and probabilities."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple, overload

import numpy as np
from PIL.Image import Image

from wingrad.core.device import DeviceLike
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.data.images import is_one_photo
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, WingradError
from wingrad.models.hub import Source
from wingrad.models.predicting import open_predictor
from wingrad.nn import Module

_Photo = str | os.PathLike[str] | bytes | IO[bytes] | Image | Array | Tensor
_FOR = {"photos": "wg.models.Classifier", "texts": "wg.models.SentenceClassifier"}


class Prediction(NamedTuple):
    label: int
    name: str
    probability: float


class Classifying:
    """What the classifiers of photos and of texts share."""

    def __init__(self, source: Source, device: DeviceLike, takes: str) -> None:
        predictor, name = open_predictor(source, device), os.fspath(source)
        if predictor.gives == "features":
            raise ArgumentError(
                f"{name} has no head, so it gives features and no classes; train one with "
                "wingrad train, or from_pretrained(source, num_classes=...)"
            )
        if predictor.gives != "classes":
            others = {"masks": "wg.models.Segmenter", "scores": "wg.models.from_pretrained"}
            other = others.get(predictor.gives, "wg.onnx.load")
            raise ArgumentError(f"{name} gives {predictor.gives}, not classes; use {other}")
        if predictor.takes != takes:
            raise ArgumentError(f"{name} takes {predictor.takes}; use {_FOR[predictor.takes]}")
        self._predictor, self.class_names = predictor, predictor.class_names

    @property
    def model(self) -> Module:
        """The network."""
        return self._predictor.network.module

    def _of_one(self, sample: object, top: int) -> list[Prediction]:
        (logits,) = self._predictor.stream([sample])
        if isinstance(logits, WingradError):
            raise logits
        return likeliest(logits, self.class_names, top)

    def _of_each(self, samples: Iterable[object], top: int) -> list[list[Prediction]]:
        answers = []
        for index, logits in enumerate(self._predictor.stream(samples)):
            if isinstance(logits, WingradError):
                raise type(logits)(f"at index {index} of the list: {logits}")
            answers.append(likeliest(logits, self.class_names, top))
        return answers


class Classifier(Classifying):
    """A model of photos with its preprocessing and class names. Several threads may share one.

    `source` is a hub name, a trained folder, or an ONNX file such as an int8 one.
    """

    def __init__(self, source: Source, device: DeviceLike = None) -> None:
        super().__init__(source, device, "photos")

    @property
    def preprocessing(self) -> Preprocessing | None:
        """What makes the network's input, unless it is an ONNX file that does not say."""
        return self._predictor.preprocessing

    @overload
    def __call__(self, photo: _Photo, top: int = 5) -> list[Prediction]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, photo: Iterable[_Photo], top: int = 5) -> list[list[Prediction]]: ...
    def __call__(self, photo: Any, top: int = 5) -> Any:
        """The `top` likeliest classes, the likeliest first. A list of photos gives a list of those.

        A photo is a path, a file's bytes, an open binary file, a Pillow image, or an array or a
        tensor of uint8 pixels. One that cannot be read raises a `FileError`.
        """
        return self._of_one(photo, top) if is_one_photo(photo) else self._of_each(photo, top)


def likeliest(logits: Array, names: Sequence[str], top: int) -> list[Prediction]:
    if top < 1:
        raise ArgumentError(f"top must be at least 1, not {top}")
    odds = np.exp(logits.astype(np.float64) - logits.max())
    labels = np.argsort(-logits, kind="stable")[:top]
    return [
        Prediction(label, names[label], probability)
        for label, probability in zip(
            labels.tolist(), (odds[labels] / odds.sum()).tolist(), strict=True
        )
    ]
