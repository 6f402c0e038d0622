"""Finds a model's files, in a folder or on the Hugging Face hub."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from wingrad.errors import FileError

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


def locate(source: Source, filename: str) -> Path:
    """The path of one of a model's files. A download is cached, and serves when the hub is away."""
    folder = Path(source)
    if os.path.isdir(source):
        if not (folder / filename).is_file():
            raise _missing(source, filename)
        return folder / filename
    if os.path.exists(source):
        raise FileError(f"{folder} is a file, but {_WHAT_A_MODEL_IS}")
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source):
        raise FileError(f"there is no model {os.fspath(source)!r}: {_WHAT_A_MODEL_IS}")
    return _download(source, filename)


def read_config(source: Source) -> dict[str, Any]:
    path = locate(source, "config.json")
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
    remedy = _NO_PICKLE if filename.endswith(".safetensors") else f": {_WHAT_A_MODEL_IS}"
    return FileError(f"{os.fspath(source)} has no {filename}{remedy}")


def _download(name: str, filename: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, filename))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise FileError(
            f"{name} is neither a folder nor a public model on the Hugging Face hub; "
            "check the name, or set HF_TOKEN if the model is private"
        ) from None
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__ or error
    except errors.EntryNotFoundError:
        raise _missing(name, filename) from None
    except Exception as error:  # the kinds differ between the hub client's HTTP libraries
        cause = error
    detail = str(cause).strip().partition("\n")[0]
    raise FileError(
        f"{filename} of {name} is not in the cache and could not be downloaded; check the name "
        f"and connect to the network once, or put the files of https://huggingface.co/{name} "
        f"in a folder and give its path ({detail})"
    ) from cause
