"""Between a preprocessor_config.json and the `Preprocessing` that gives the same pixels."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from wingrad.data.preprocessing import Preprocessing, crop_pct_of
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import Source, locate

FILE = "preprocessor_config.json"

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_SQUASHED_FROM = 384  # from this size on, ConvNeXt's processor crops nothing

# What each processor does where its file is silent.
_COMMON = {"size": 224, "resample": 3, "image_mean": 0.5, "image_std": 0.5, "do_normalize": True}
_CROPPING = {"do_center_crop": True, "crop_size": 224}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Bit": {
        **_CROPPING,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    },
    "ConvNext": {"size": 384, "crop_pct": 0.875},
    "DeiT": {**_CROPPING, "size": 256},
    "ViT": {"resample": 2},
}
_USUAL = {"resnet": "ConvNext", "vit": "ViT", "dinov2": "Bit", "dinov2_with_registers": "Bit"}


def read_preprocessing(source: Source, model_type: str) -> Preprocessing:
    try:
        path = locate(source, FILE)
    except FileError:
        if not os.path.isdir(source):
            raise
        raise FileError(
            f"{os.fspath(source)} has no {FILE}, which says how to prepare its photos; add it "
            "with the save_pretrained of the model's image processor"
        ) from None
    try:
        return _preprocessing(json.loads(path.read_bytes()), model_type)
    except (AttributeError, OSError, TypeError, ValueError) as error:
        raise FileError(f"cannot use the {FILE} of {os.fspath(source)}: {error}") from None


def _preprocessing(file: Mapping[str, Any], model_type: str) -> Preprocessing:
    name = file.get("image_processor_type") or file.get("feature_extractor_type")
    kind = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", name or _USUAL[model_type])
    if kind not in _DEFAULTS or file.get("auto_map"):
        raise ArgumentError(
            f"it describes a {name}, and only transformers' own processors of "
            f"{', '.join(_DEFAULTS)} are supported"
        )
    steps = _COMMON | _DEFAULTS[kind] | {key: x for key, x in file.items() if x is not None}
    _require_usual(steps)
    size, resized, mode = _geometry(kind, steps)
    mean, std = (steps["image_mean"], steps["image_std"]) if steps["do_normalize"] else (0, 1)
    return Preprocessing(
        size,
        crop_pct_of(size, resized),
        _FILTERS[int(steps["resample"])],
        _by_channel(mean),
        _by_channel(std),
        crop_mode=mode,
        crop_rounding="down",
    )


def _require_usual(steps: Mapping[str, Any]) -> None:
    for key, usual in (("do_resize", True), ("do_rescale", True), ("do_pad", False)):
        if steps.get(key, usual) != usual:
            raise ArgumentError(f"{key} = {steps[key]!r} is not supported")
    if not math.isclose(factor := steps.get("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-7):
        raise ArgumentError(f"rescale_factor = {factor!r} is not supported, only 1 / 255")
    if steps["resample"] not in range(len(_FILTERS)):
        raise ArgumentError(f"resample = {steps['resample']!r} is none of Pillow's filters")


def _geometry(kind: str, steps: Mapping[str, Any]) -> tuple[int, int, str]:
    """The side of the result, the side that the photo is first resized to, and the crop mode."""
    is_square = steps.get("default_to_square", kind in ("DeiT", "ViT"))
    resized, mode = _side(steps, "size", is_square)
    if kind == "ConvNext":
        if mode != "center" or steps.get("do_center_crop") or not 0 < steps["crop_pct"] <= 1:
            raise ArgumentError("ConvNeXt's takes only a shortest_edge, and a crop_pct of up to 1")
        if resized >= _SQUASHED_FROM:
            return resized, resized, "squash"
        return resized, int(resized / steps["crop_pct"]), mode
    if not steps.get("do_center_crop"):
        if mode == "center":
            raise ArgumentError("with a shortest_edge and no crop, its photos are not square")
        return resized, resized, mode
    size, crop_mode = _side(steps, "crop_size", is_square=True)
    if size > resized or crop_mode != "squash":
        raise ArgumentError(f"crop_size = {steps['crop_size']} must be a square within the size")
    return size, resized, mode


def _side(steps: Mapping[str, Any], key: str, is_square: bool) -> tuple[int, str]:
    """`is_square` says whether a bare number means both sides, or the shorter one."""
    size = steps.get(key)
    if isinstance(size, dict):
        size = {name: side for name, side in size.items() if side is not None}
    match size:
        case int(side) if side > 0:
            return side, "squash" if is_square else "center"
        case {"shortest_edge": int(side), **rest} if side > 0 and not rest:
            return side, "center"
        case {"height": int(side), "width": width} | [int(side), width] if side == width > 0:
            return side, "squash"
    raise ArgumentError(f"{key} = {size} is not supported, only a square or a shortest_edge")


def _by_channel(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values if isinstance(values, list) else [values] * 3))


def processor_text(steps: Preprocessing) -> str:
    """The file from which transformers builds a processor that does these steps."""
    resized = int(steps.size / steps.crop_pct)
    if steps.crop_mode == "center":
        kind, size = "Bit", {"shortest_edge": resized}
    else:
        kind, size = "ViT" if resized == steps.size else "DeiT", _square(resized)
    crop = {} if kind == "ViT" else {"do_center_crop": True, "crop_size": _square(steps.size)}
    file = {
        "image_processor_type": f"{kind}ImageProcessor",
        "do_convert_rgb": True,
        "do_resize": True,
        "size": size,
        "resample": _FILTERS.index(steps.interpolation),
        **crop,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": steps.mean,
        "image_std": steps.std,
    }
    return json.dumps(file, indent=2) + "\n"


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}
