"""Models and photos for tests: the published ones, and small ones made on the spot."""

import csv
import json
from pathlib import Path

import pytest

import wingrad as wg
from wingrad.errors import FileError
from wingrad.models.hub import locate

PHOTOS = Path(__file__).resolve().parents[3] / "shared" / "data" / "photos"
RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"


def expected_rows():
    if not PHOTOS.is_dir():
        pytest.skip("the sample photos (../shared/data/photos) are absent")
    with open(PHOTOS / "expected.csv", newline="") as file:
        return list(csv.DictReader(file))


def hub_file(name, filename="model.safetensors"):
    try:
        return locate(name, filename)
    except FileError as error:
        pytest.skip(f"the hub is out of reach: {error}")


def write_model(folder, bias=(0.0, 2.0, 1.0), **config):
    """A ResNet-18 for small photos, whose logits are `bias` whatever it sees."""
    model = wg.models.resnet18(num_classes=len(bias))
    head = {"fc.weight": wg.zeros(len(bias), 512), "fc.bias": wg.tensor(bias)}
    wg.save({**model.state_dict(), **head}, folder / "model.safetensors")
    return write_config(folder, **{"num_classes": len(bias), **config})


def write_config(folder, **changes):
    config = {
        "architecture": "resnet18",
        "num_classes": 3,
        "pretrained_cfg": {"input_size": [3, 32, 32], "crop_pct": 1.0},
    }
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
