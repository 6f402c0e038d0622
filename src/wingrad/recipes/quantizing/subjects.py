"""The MODEL of `wingrad quantize`: a trained folder, a hub name or an ONNX file."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wingrad.errors import FileError
from wingrad.models import Pretrained, SentenceClassifier
from wingrad.models.hub import locate, read_config
from wingrad.models.interface import Interface
from wingrad.models.resnet import ARCHITECTURES
from wingrad.models.text_input import read_tokenizer, takes_tokens
from wingrad.onnx.module import OnnxModule
from wingrad.quantization import sources
from wingrad.quantization.batches import Batch
from wingrad.quantization.network import Network
from wingrad.recipes.quantizing.options import Options

_EXPORTS = ("onnx/model.onnx", "model.onnx")  # where the hub's models have theirs


class Subject(NamedTuple):
    module: OnnxModule  # in float
    network: Callable[[Batch], Network]  # given an example
    interface: Interface
    size: int  # of the float model as ONNX, in bytes


def load(model: str, options: Options) -> Subject:
    if model.lower().endswith(".onnx") and not os.path.isdir(model):
        subject = _from_file(Path(model), _folder_with_config(Path(model)), options)
    elif read_config(model).get("architecture") in ("textcnn", *ARCHITECTURES):
        subject = _built_in(model, options)
    else:
        subject = _from_file(_export_of(model), model, options)
    if options.labels is None:
        return subject
    return subject._replace(interface=replace(subject.interface, label_names=options.labels))


def _built_in(model: str, options: Options) -> Subject:
    options.refuse(f"{model}, which says how to read its inputs", "pixels", "bgr", "tokenizer")
    interface = Interface.of_model(model).overridden(None, False, options.size)
    if (steps := interface.preprocessing) is None:
        lengths = [Batch([np.ones((2, length), np.int64)]) for length in (16, 32)]
        network = sources.exported(
            SentenceClassifier(model).model, lengths, output_names=["logits"]
        )
    else:
        example = Batch([np.zeros((2, 3, steps.size, steps.size), np.float32)])
        network = sources.exported(
            Pretrained(model).model(), [example], input_names=["images"], output_names=["logits"]
        )
    size = network.unpacked()[0].ByteSize() + sum(x.nbytes for x in network.constants.values())
    return Subject(network.module(), lambda _: network, interface, size)


def _from_file(path: Path, home: str | None, options: Options) -> Subject:
    """`home` is the folder or the hub name that may have its config.json and its tokenizer."""
    file, interface = sources.read(path), Interface.of_file(path)
    interface = interface.overridden(options.pixels, options.bgr, options.size)
    if options.tokenizer:
        interface = replace(interface, tokenizer=read_tokenizer(options.tokenizer))
    elif home and not interface.tokenizer and takes_tokens(file.module.inputs):
        with suppress(FileError):  # arrays need none, and sentences get a message
            interface = replace(interface, tokenizer=read_tokenizer(home))
    for source in filter(None, (home, options.tokenizer)):
        interface = replace(interface, label_names=interface.label_names or _label_names(source))
    return Subject(file.module, file.editable, interface, file.size)


def _folder_with_config(path: Path) -> str:
    """The hub's models keep their exports in a folder `onnx`, and all else beside that."""
    folder = Path(os.path.abspath(path)).parent
    is_nested = folder.name == "onnx" and not (folder / "config.json").exists()
    return str(folder.parent if is_nested else folder)


def _export_of(model: str) -> Path:
    for name in _EXPORTS:
        with suppress(FileError):
            return locate(model, name)
    config = read_config(model)
    kind = config.get("architecture") or config.get("model_type") or "model"
    raise FileError(
        f"{model} is a {kind}, which is not built in, and it has no {' or '.join(_EXPORTS)}; "
        "export it with torch.onnx.export or `optimum-cli export onnx`, and quantise that file"
        + f", with --tokenizer {model} for sentences"
        * ("vocab_size" in config)
    )


def _label_names(source: str) -> list[str] | None:
    """From a config.json of transformers, unless they are the placeholders that it makes up."""
    with suppress(FileError, OSError, ValueError, KeyError, TypeError):
        names = json.loads(locate(source, "config.json").read_bytes())["id2label"]
        listed = [str(names[str(number)]) for number in range(len(names))]
        return None if listed[:1] == ["LABEL_0"] else listed
    return None
