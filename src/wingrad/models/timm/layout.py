"""Models as timm publishes them: a config.json beside a model.safetensors."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

from wingrad import io, nn
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import locate, read_config
from wingrad.models.pretrained import Pretrained, class_count, config_text
from wingrad.models.resnet import ARCHITECTURES, ResNet

# timm's configs name no ImageNet classes. This model's config does.
_IMAGENET_NAMES = "microsoft/resnet-50"
_IMAGENET_CLASSES = 1000

# The arguments of timm's ResNet, each with the one value that ours has. Most of the others would
# change the answers without changing the weights' names.
_TIMM_DEFAULTS: dict[str, object] = {
    "aa_layer": None,
    "act_layer": "relu",
    "avg_down": False,
    "block_args": {},
    "block_reduce_first": 1,
    "channels": [64, 128, 256, 512],
    "down_kernel_size": 1,
    "features_only": False,
    "global_pool": "avg",
    "in_chans": 3,
    "norm_layer": "batchnorm2d",
    "output_stride": 32,
    "replace_stem_pool": False,
    "stem_type": "",
    "stem_width": 64,
}
# These say how the weights were trained, not what they compute.
_TIMM_RECIPE = ("drop_block_rate", "drop_path_rate", "drop_rate", "zero_init_last")


class TimmModel(Pretrained):
    def _read(self, config: dict[str, Any]) -> None:
        config = {**config.get("pretrained_cfg", {}), **config}  # older ones have no such part
        self.architecture = _architecture(config)
        self.num_classes = class_count(config.get("num_classes", _IMAGENET_CLASSES), least=0)
        _require_buildable(config.get("model_args"), self.architecture, self.num_classes)
        self.preprocessing = _preprocessing(config)
        self._names = _label_names(config, self.num_classes)

    def _load(self, num_classes: int | None) -> ResNet:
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
            model.fc = nn.Linear(model.num_features, num_classes)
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
        return other

    def tuned_files(self, classes: Sequence[str]) -> dict[str, str]:
        steps = self.preprocessing
        recipe = {
            "input_size": [3, steps.size, steps.size],
            "crop_pct": steps.crop_pct,
            "interpolation": steps.interpolation,
            "mean": steps.mean,
            "std": steps.std,
        }
        config = {"architecture": self.architecture, "pretrained_cfg": recipe}
        return {"config.json": config_text(config, classes)}


def _architecture(config: dict[str, Any]) -> str:
    name = config.get("architecture")
    if not isinstance(name, str) or name not in ARCHITECTURES:
        found = "it names no timm architecture" if name is None else f"it describes a {name}"
        raise ArgumentError(
            f"{found}, and only these of timm's are supported: {', '.join(ARCHITECTURES)}; "
            "try timm/resnet18.a1_in1k or timm/resnet50.a1_in1k"
        )
    # Each of these changes the answers without changing the weights' names.
    for key, supported in (("global_pool", "avg"), ("crop_mode", "center")):
        if config.get(key, supported) != supported:
            raise ArgumentError(f"{key} = {config[key]!r} is not supported, only {supported!r}")
    return name


def _require_buildable(model_args: object, architecture: str, num_classes: int) -> None:
    """timm records how it built a model, even where that was as usual. It ignores a null."""
    if not isinstance(model_args, dict | None):
        raise ArgumentError(f"model_args must be a JSON object, not {model_args!r}")
    build = ARCHITECTURES[architecture]
    ours = _TIMM_DEFAULTS | {
        "base_width": build.keywords.get("width_per_group", 64),
        "cardinality": build.keywords.get("groups", 1),
        "layers": list(build.args[1]),
        "num_classes": num_classes,
    }
    for key, value in (model_args or {}).items():
        if value is not None and key not in _TIMM_RECIPE and value != ours.get(key):
            only = f", only {ours[key]!r}" if ours.get(key) is not None else ""
            raise ArgumentError(f"model_args has {key} = {value!r}, which is not supported{only}")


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
    if labels is None or not count:
        return None
    if isinstance(labels, dict):  # by index, and perhaps with gaps
        labels = [labels.get(str(index), index) for index in range(count)]
    if not isinstance(labels, list) or len(labels) != count:
        raise ArgumentError(f"label_names must list a name for each of the {count} classes")
    descriptions = config.get("label_descriptions") or {}
    return [str(descriptions.get(label, label)) for label in labels]
