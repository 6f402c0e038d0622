"""Models as timm publishes them: a config.json beside a model.safetensors."""

import os
from typing import Any

from wingrad import io, nn
from wingrad.data.images import Preprocessing
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import Source, locate, read_config
from wingrad.models.resnet import ARCHITECTURES, ResNet

# timm's configs name no ImageNet classes. This model's config does.
_IMAGENET_NAMES = "microsoft/resnet-50"
_IMAGENET_CLASSES = 1000


def from_pretrained(source: Source, *, num_classes: int | None = None) -> ResNet:
    """A timm ResNet with its weights, in eval mode, from a hub name or a folder.

    With `num_classes`, a new untrained head takes the place of the published one.
    `Pretrained(source)` has the preprocessing and the class names.
    """
    return Pretrained(source).model(num_classes=num_classes)


class Pretrained:
    """What a published model says about itself. Only `model()` fetches the weights."""

    architecture: str
    num_classes: int
    preprocessing: Preprocessing

    def __init__(self, source: Source) -> None:
        self.source = source
        config = read_config(source)
        try:
            # Older configs keep everything at the top level.
            config = {**config.get("pretrained_cfg", {}), **config}
            self.architecture = _architecture(config)
            self.num_classes = _class_count(config.get("num_classes", _IMAGENET_CLASSES))
            self.preprocessing = _preprocessing(config)
            self._names = _label_names(config, self.num_classes)
        except (AttributeError, TypeError, ValueError) as error:
            raise FileError(f"cannot use the config.json of {os.fspath(source)}: {error}") from None

    def model(self, *, num_classes: int | None = None) -> ResNet:
        if num_classes is not None:
            _class_count(num_classes)
        path = locate(self.source, "model.safetensors")
        weights = io.load(path)
        model = ARCHITECTURES[self.architecture](num_classes=self.num_classes)
        try:
            model.load_state_dict(weights)
        except WingradError as error:
            raise FileError(
                f"{path} does not hold the {self.architecture} with {self.num_classes} classes "
                f"that its config.json describes: {error}"
            ) from None
        if num_classes is not None:
            model.fc = nn.Linear(model.fc.in_features, num_classes)
        return model.float().eval()

    def class_names(self) -> list[str] | None:
        """The config's names, or else ImageNet's for 1,000 classes (as timm assumes), or None."""
        if self._names is not None or self.num_classes != _IMAGENET_CLASSES:
            return self._names
        names = read_config(_IMAGENET_NAMES)["id2label"]
        return [names[str(index)] for index in range(_IMAGENET_CLASSES)]


def _architecture(config: dict[str, Any]) -> str:
    name = config.get("architecture")
    if not isinstance(name, str) or name not in ARCHITECTURES:
        found = "it names no timm architecture" if name is None else f"it describes a {name}"
        raise ArgumentError(
            f"{found}, and only these of timm's are supported: {', '.join(ARCHITECTURES)}; "
            "try timm/resnet18.a1_in1k or timm/resnet50.a1_in1k"
        )
    # Each of these changes the answers without changing the weights' names.
    for key, supported in (("model_args", {}), ("global_pool", "avg"), ("crop_mode", "center")):
        if config.get(key, supported) != supported:
            raise ArgumentError(f"{key} = {config[key]!r} is not supported, only {supported!r}")
    return name


def _class_count(count: object) -> int:
    if not isinstance(count, int) or count < 1:
        raise ArgumentError(f"num_classes must be a positive integer, not {count!r}")
    return count


def _preprocessing(config: dict[str, Any]) -> Preprocessing:
    default = Preprocessing()
    shape = list(config.get("input_size", (3, default.size, default.size)))
    if len(shape) != 3 or shape[0] != 3 or shape[1] != shape[2]:
        raise ArgumentError(f"input_size must be [3, side, side], not {shape}")
    return Preprocessing(
        shape[1],
        config.get("crop_pct", default.crop_pct),
        config.get("interpolation", default.interpolation),
        tuple(map(float, config.get("mean", default.mean))),
        tuple(map(float, config.get("std", default.std))),
    )


def _label_names(config: dict[str, Any], count: int) -> list[str] | None:
    labels = config.get("label_names")
    if labels is None:
        return None
    if isinstance(labels, dict):  # by index, and perhaps with gaps
        labels = [labels.get(str(index), index) for index in range(count)]
    if not isinstance(labels, list) or len(labels) != count:
        raise ArgumentError(f"label_names must list a name for each of the {count} classes")
    descriptions = config.get("label_descriptions") or {}
    return [str(descriptions.get(label, label)) for label in labels]
