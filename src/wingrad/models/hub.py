"""Finds a model's files, in a folder or on the Hugging Face hub."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from wingrad.errors import FileError
from wingrad.models.downloads import fetch

Source = str | os.PathLike[str]

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_WHAT_A_MODEL_IS = (
    "a model is a hub name, such as timm/resnet18.a1_in1k, "
    "or a folder with config.json and model.safetensors"
)
_NO_PICKLE = (
    "; pickle checkpoints (.bin, .pth) are never read, so convert one with "
    "safetensors.torch.save_file(torch.load(checkpoint), 'model.safetensors')"
)


def locate(source: Source, filename: str, *, refresh: bool = False) -> Path:
    """The path of one of a model's files."""
    if os.path.exists(source) and not os.path.isdir(source):
        raise FileError(f"{Path(source)} is a file, but {_WHAT_A_MODEL_IS}")
    if (path := locate_optional(source, filename, refresh=refresh)) is None:
        raise _missing(source, filename)
    return path


def locate_optional(source: Source, filename: str, *, refresh: bool = False) -> Path | None:
    """None if the model is known to lack the file. One that is only out of reach is an error.

    The cache answers without a call to the hub, unless it is to `refresh` the model's revision.
    """
    if os.path.exists(source):
        return Path(source, filename) if os.path.isfile(Path(source, filename)) else None
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source):
        raise FileError(f"there is no model {os.fspath(source)!r}: {_WHAT_A_MODEL_IS}")
    return fetch(source, filename, refresh)


def read_config(source: Source) -> dict[str, Any]:
    """A model is opened by it, so here the hub says which revision the other files belong to."""
    path = locate(source, "config.json", refresh=True)
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path} as JSON: {error}; fetch the file again") from None
    if not isinstance(config, dict):
        raise FileError(f"{path} must hold a JSON object, as a timm model's config.json does")
    if config.get("format", 1) != 1:
        raise FileError(f"{path} has the format {config['format']}; upgrade Wingrad to read it")
    return config


def is_onnx_file(source: Source) -> bool:
    return os.fspath(source).lower().endswith(".onnx") and not os.path.isdir(source)


def home_of(file: Source) -> Path:
    """The hub's models keep their exports in a folder `onnx`, and all else beside that."""
    folder = Path(os.path.abspath(file)).parent
    is_nested = folder.name == "onnx" and not (folder / "config.json").exists()
    return folder.parent if is_nested else folder


def trained_folder_of(export: Source) -> Path | None:
    """The folder from `wingrad train` whose ONNX export this is, if it lies in one."""
    folder = Path(export).parent
    has_files = all((folder / name).is_file() for name in ("config.json", "labels.txt"))
    if Path(export).name != "model.onnx" or not has_files:
        return None
    with suppress(FileError):  # other tools' exports have files of these names too
        if {"format", "num_classes", "label_names"} <= read_config(folder).keys():
            return folder
    return None


def _missing(source: Source, filename: str) -> FileError:
    if os.path.isfile(os.path.join(source, "run.json")):
        return FileError(f"the run in {source} has not finished; go on with wingrad train --resume")
    if filename == "config.json" and not os.path.isdir(source):
        return FileError(f"the Hugging Face hub has no config.json for {source}; check the name")
    remedy = _NO_PICKLE if filename.endswith(".safetensors") else f": {_WHAT_A_MODEL_IS}"
    return FileError(f"{os.fspath(source)} has no {filename}{remedy}")
