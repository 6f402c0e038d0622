"""The folder of a U-Net."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from wingrad import io, nn
from wingrad.data.masks.coding import MaskCoding
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import locate
from wingrad.models.pretrained import Pretrained, Tuning, config_text
from wingrad.models.unet import UNet

_MOST_LEVELS, _WIDEST = 5, 4096  # the margin of a tile in prediction allows for five levels


class TrainedUNet(Pretrained):
    """`preprocessing.size` is the short side that it learnt at. It takes photos of any size."""

    architecture, size_step = "unet", 1
    tuning = Tuning(lr=4e-3, weight_decay=0.05)
    widths: tuple[int, ...]
    masks: dict[str, Any]  # a coding's fields, and whether it "shrinks" larger photos

    @property
    def gives(self) -> Literal["masks"]:
        return "masks"

    def _read(self, config: dict[str, Any]) -> None:
        self._names = list(map(str, config["label_names"]))
        self.num_classes, self.widths = len(self._names), tuple(config["widths"])
        are_sound = all(isinstance(width, int) and 0 < width <= _WIDEST for width in self.widths)
        if not (are_sound and 0 < len(self.widths) <= _MOST_LEVELS):
            raise ArgumentError(f"widths must be 1 to {_MOST_LEVELS} numbers of channels")
        mean, std = (tuple(map(float, config[name])) for name in ("mean", "std"))
        self.preprocessing = Preprocessing(config["size"], 1.0, mean=mean, std=std)
        coding = MaskCoding.from_json(config["masks"])
        if len(coding.values) != self.num_classes:
            raise ArgumentError(
                f"masks must have a value for each of the {self.num_classes} classes"
            )
        self.masks = mask_fields(coding, bool(config["masks"]["shrinks"]))

    def _load(self, num_classes: int | None) -> UNet:
        path, model = (
            locate(self.source, "model.safetensors"),
            UNet(3, self.num_classes, self.widths),
        )
        weights = io.load(path)
        try:
            model.load_state_dict(weights)
        except WingradError as error:
            raise FileError(
                f"{path} does not hold the U-Net that its config.json describes: {error}"
            ) from None
        if num_classes is not None:
            model.head = nn.Conv2d(self.widths[0], num_classes, 1)
        return model


def mask_fields(coding: MaskCoding, shrinks: bool) -> dict[str, Any]:
    return {"shrinks": shrinks, **coding.as_json()}


def unet_config(
    widths: Sequence[int], steps: Preprocessing, masks: dict[str, Any], classes: Sequence[str]
) -> str:
    photos = {"size": steps.size, "mean": steps.mean, "std": steps.std}
    return config_text(
        {"architecture": "unet", "widths": widths, **photos, "masks": masks}, classes
    )
