"""The MODEL of `wingrad quantize`: a trained folder, a hub name or an ONNX file."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wingrad.errors import FileError
from wingrad.models import Pretrained, SentenceClassifier
from wingrad.models.hub import locate, read_config
from wingrad.models.interface import Interface
from wingrad.models.text.inputs import takes_tokens
from wingrad.models.text.published import read_tokenizer
from wingrad.models.timm.layout import DESIGNS
from wingrad.nn import Module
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
    subject = _found(model, options)
    interface = subject.interface.overridden(options.pixels, options.bgr, options.size)
    tokenizer = read_tokenizer(options.tokenizer) if options.tokenizer else interface.tokenizer
    names = options.labels or interface.label_names
    if names is None and options.tokenizer:
        names = _label_names(options.tokenizer)
    return subject._replace(interface=replace(interface, label_names=names, tokenizer=tokenizer))


def _found(model: str, options: Options) -> Subject:
    if model.lower().endswith(".onnx") and not os.path.isdir(model):
        return _from_file(Path(model), _folder_with_config(Path(model)))
    config = read_config(model)
    if config.get("architecture") == "textcnn":
        return _exported(SentenceClassifier(model).model, _tokens(1), Interface.of_model(model))
    if str(config.get("architecture")) in DESIGNS:
        interface = Interface.of_model(model)
        assert interface.preprocessing
        side = options.size[0] if options.size else interface.preprocessing.size
        photos = [Batch([np.zeros((2, 3, side, side), np.float32)])]
        return _exported(Pretrained(model).model(), photos, interface, input_names=["images"])
    for name in _EXPORTS:
        try:
            path = locate(model, name)
        except FileError:
            continue
        return _from_file(path, model)
    if config.get("architectures") == ["DistilBertForSequenceClassification"]:
        return _exported(
            Pretrained(model).model(), _tokens(2), _published(model, Interface(), True)
        )
    kind = config.get("architecture") or config.get("model_type") or "model"
    raise FileError(
        f"{model} is a {kind}, which is not built in, and it has no {' or '.join(_EXPORTS)}; "
        "export it with torch.onnx.export or `optimum-cli export onnx`, and quantise that file"
        + f", with --tokenizer {model} for sentences"
        * ("vocab_size" in config)
    )


def _tokens(inputs: int) -> list[Batch]:
    """Of two lengths, so that the length is dynamic."""
    return [Batch([np.ones((2, length), np.int64)] * inputs) for length in (7, 9)]


def _exported(model: Module, examples: list[Batch], interface: Interface, **names: Any) -> Subject:
    network = sources.exported(model, examples, output_names=["logits"], **names)
    size = network.unpacked()[0].ByteSize() + sum(x.nbytes for x in network.constants.values())
    return Subject(network.module(), lambda _: network, interface, size)


def _from_file(path: Path, home: str) -> Subject:
    file = sources.read(path)
    interface = _published(home, Interface.of_file(path), takes_tokens(file.module.inputs))
    return Subject(file.module, file.editable, interface, file.size)


def _published(home: str, interface: Interface, has_tokens: bool) -> Interface:
    """With the class names and the tokenizer that a folder or a hub name may have."""
    if has_tokens and interface.tokenizer is None:
        with suppress(FileError):  # arrays need none, and sentences get a message
            interface = replace(interface, tokenizer=read_tokenizer(home))
    return replace(interface, label_names=interface.label_names or _label_names(home))


def _folder_with_config(path: Path) -> str:
    """The hub's models keep their exports in a folder `onnx`, and all else beside that."""
    folder = Path(os.path.abspath(path)).parent
    is_nested = folder.name == "onnx" and not (folder / "config.json").exists()
    return str(folder.parent if is_nested else folder)


def _label_names(source: str) -> list[str] | None:
    """From a config.json of transformers, unless they are the placeholders that it makes up."""
    with suppress(FileError, OSError, ValueError, KeyError, TypeError):
        names = json.loads(locate(source, "config.json").read_bytes())["id2label"]
        listed = [str(names[str(number)]) for number in range(len(names))]
        return None if listed[:1] == ["LABEL_0"] else listed
    return None
