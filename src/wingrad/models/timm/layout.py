"""Models as timm publishes them: a config.json beside a model.safetensors."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Self

from wingrad import io, nn
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import locate, read_config
from wingrad.models.pretrained import Pretrained, class_count, config_text
from wingrad.models.timm import convnext, mobile_designs, resnet, vit_designs
from wingrad.models.timm.design import Design
from wingrad.models.timm.vit import ViTDesign

DESIGNS: dict[str, Design] = {
    **resnet.DESIGNS,
    **mobile_designs.DESIGNS,
    **convnext.DESIGNS,
    **vit_designs.DESIGNS,
}

# timm's configs name no ImageNet classes. This model's config does.
_IMAGENET_NAMES = "microsoft/resnet-50"
_IMAGENET_CLASSES = 1000

# These of the model_args say which sizes a ViT takes, and `Preprocessing` keeps the one we use.
_OF_SIZE = ("img_size", "dynamic_img_size")


class TimmModel(Pretrained):
    def _read(self, config: dict[str, Any]) -> None:
        both = {**config.get("pretrained_cfg", {}), **config}  # older ones have no such part
        config = {key: value for key, value in both.items() if value is not None}
        self.architecture = _architecture(config)
        self.num_classes = class_count(config.get("num_classes", _IMAGENET_CLASSES), least=0)
        self._arguments = config.get("model_args", {})
        if not isinstance(self._arguments, dict):
            raise ArgumentError(f"model_args must be a JSON object, not {self._arguments!r}")
        design = replace(DESIGNS[self.architecture], num_classes=self.num_classes)
        if isinstance(design, ViTDesign):
            config["input_size"] = _vit_input(config, self._arguments)
            self._arguments = {k: v for k, v in self._arguments.items() if k not in _OF_SIZE}
        self.preprocessing = _preprocessing(config)
        self._design = design.with_arguments(self._arguments).resized(self.preprocessing.size)
        _require_agreement(config, self._design)
        self.size_step, self.tuning = self._design.size_step, self._design.tuning
        self._names = _label_names(config, self.num_classes)

    def _load(self, num_classes: int | None) -> nn.Module:
        path, design = locate(self.source, "model.safetensors"), self._design
        weights = design.fitted(io.load(path))
        model = design.build()
        try:
            model.load_state_dict(weights)
        except WingradError as error:
            raise FileError(
                f"{path} does not hold the {self.architecture} with {self.num_classes} classes "
                f"that its config.json describes: {error}"
            ) from None
        if num_classes is not None:
            for name in design.heads:
                model.set_submodule(name, nn.Linear(design.num_features, num_classes))
        return model

    def class_names(self) -> list[str] | None:
        """The config's names, or else ImageNet's for 1,000 classes (as timm assumes), or None."""
        if super().class_names() is not None or self.num_classes != _IMAGENET_CLASSES:
            return self._names
        names = read_config(_IMAGENET_NAMES)["id2label"]
        return [names[str(index)] for index in range(_IMAGENET_CLASSES)]

    def resized(self, size: int) -> Self:
        other = copy(self)
        other.preprocessing = replace(self.preprocessing, size=size, crop_pct=1.0)
        other._design = self._design.resized(size)
        return other

    def tuned_files(self, classes: Sequence[str]) -> dict[str, str]:
        steps, design = self.preprocessing, self._design
        recipe = {
            "input_size": [3, steps.size, steps.size],
            "fixed_input_size": isinstance(design, ViTDesign),  # timm then builds it for that size
            "crop_pct": steps.crop_pct,
            "crop_mode": steps.crop_mode,
            "interpolation": steps.interpolation,
            "mean": steps.mean,
            "std": steps.std,
            "classifier": design.heads,  # which timm drops when it is asked for other classes
        }
        config = {"architecture": self.architecture, "pretrained_cfg": recipe}
        if arguments := {k: v for k, v in self._arguments.items() if k in design.settable}:
            config["model_args"] = arguments
        return {"config.json": config_text(config, classes)}


def _architecture(config: dict[str, Any]) -> str:
    name = config.get("architecture")
    if isinstance(name, str) and name in DESIGNS:
        return name
    found = "it names no timm architecture" if name is None else f"it describes a {name}"
    near = get_close_matches(str(name), DESIGNS, cutoff=0.75)
    raise ArgumentError(
        f"{found}, and these of timm's are supported: most of ResNet, MobileNetV2 and V3, "
        "EfficientNet, ConvNeXt and ViT"
        + (f" (the nearest are {', '.join(near)})" if near else "")
        + "; try timm/convnext_tiny.fb_in1k, or export this one to ONNX and give that file"
    )


def _require_agreement(config: dict[str, Any], design: Design) -> None:
    """Each of these changes the answers without changing the weights' names."""
    for key, ours in (("global_pool", design.global_pool), ("label_offset", 0)):
        if config.get(key, ours) != ours:
            raise ArgumentError(f"{key} = {config[key]!r} is not supported, only {ours!r}")


def _vit_input(config: dict[str, Any], arguments: dict[str, Any]) -> object:
    """timm's `img_size` overrides the `input_size` of a ViT that takes only one size."""
    size = arguments.get("img_size")
    if size is None or (arguments.get("dynamic_img_size") and "input_size" in config):
        return config.get("input_size", (3, 224, 224))
    return [3, *size] if isinstance(size, list) else [3, size, size]


def _preprocessing(config: dict[str, Any]) -> Preprocessing:
    default = Preprocessing(interpolation="bicubic")
    shape = list(config.get("input_size", (3, default.size, default.size)))
    if len(shape) != 3 or shape[0] != 3 or shape[1] != shape[2]:
        raise ArgumentError(f"input_size must be [3, side, side], not {shape}")
    return Preprocessing(
        shape[1],
        config.get("crop_pct", default.crop_pct),
        config.get("interpolation", default.interpolation),
        tuple(map(float, config.get("mean", default.mean))),
        tuple(map(float, config.get("std", default.std))),
        config.get("crop_mode", default.crop_mode),
    )


def _label_names(config: dict[str, Any], count: int) -> list[str] | None:
    labels = config.get("label_names", config.get("labels"))
    if labels is None or not count:
        return None
    if isinstance(labels, dict):  # by index, and perhaps with gaps
        labels = [labels.get(str(index), index) for index in range(count)]
    if not isinstance(labels, list) or len(labels) != count:
        raise ArgumentError(f"label_names must list a name for each of the {count} classes")
    descriptions = config.get("label_descriptions") or {}
    return [str(descriptions.get(label, label)) for label in labels]
