"""From a photo's path to class names and probabilities."""

import os
import warnings
from typing import NamedTuple

from wingrad.core.device import DeviceLike, as_device
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.data.images import read_image
from wingrad.errors import ArgumentError, FileError
from wingrad.graph import function
from wingrad.models.hub import Source
from wingrad.models.pretrained import Pretrained


class Prediction(NamedTuple):
    label: int
    name: str
    probability: float


class Classifier:
    """A pretrained model together with its preprocessing and its class names."""

    def __init__(self, source: Source, device: DeviceLike = None) -> None:
        self._device = as_device(device)
        pretrained = Pretrained(source)
        self.model = pretrained.model().to(self._device)
        self._logits = function(lambda model, photos: model(photos))
        self.preprocessing = pretrained.preprocessing
        self.class_names = [f"class {label}" for label in range(pretrained.num_classes)]
        try:
            self.class_names = pretrained.class_names() or self.class_names
        except FileError as error:
            warnings.warn(f"the classes get numbers in place of names: {error}", stacklevel=2)

    def __call__(self, photo: str | os.PathLike[str], top: int = 5) -> list[Prediction]:
        """The `top` likeliest classes, the likeliest first."""
        pixels = self.preprocessing(read_image(photo))[None].to(self._device)
        with no_grad():
            logits = self._logits(self.model, pixels)[0].cpu()
        if not logits.isfinite().all():
            raise FileError(
                f"the model's output for {os.fspath(photo)} is not finite; its weights are damaged "
                "or come from a training run that diverged"
            )
        return likeliest(logits.softmax(0), self.class_names, top)


def likeliest(probabilities: Tensor, names: list[str], top: int) -> list[Prediction]:
    if top < 1:
        raise ArgumentError(f"top must be at least 1, not {top}")
    values, labels = probabilities.topk(min(top, len(names)))
    return [
        Prediction(label, names[label], probability)
        for label, probability in zip(labels.tolist(), values.tolist(), strict=True)
    ]
