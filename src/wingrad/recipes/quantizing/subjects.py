"""The MODEL of `wingrad quantize`: a trained folder, a hub name or an ONNX file."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wingrad.errors import FileError
from wingrad.models import Pretrained
from wingrad.models.hub import home_of, is_onnx_file, locate, locate_optional, read_config
from wingrad.models.interface import Interface
from wingrad.models.text.inputs import takes_tokens
from wingrad.models.text.published import read_tokenizer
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
    if is_onnx_file(model):
        return _from_file(Path(model), str(home_of(model)))
    config = read_config(model)
    try:
        pretrained = Pretrained(model)
        if _is_told_by_export(pretrained, config) and (path := _export_of(model)):
            return _from_file(path, model)
        return _exported(pretrained, options)
    except FileError as error:
        if path := _export_of(model):
            return _from_file(path, model)
        tokenizer = f", with --tokenizer {model} for sentences" * ("vocab_size" in config)
        raise FileError(
            f"{error}. Nor has it {' or '.join(_EXPORTS)}; an export can be quantised{tokenizer}"
        ) from None


def _is_told_by_export(pretrained: Pretrained, config: dict[str, Any]) -> bool:
    """Such as a head that tags tokens, which our network would leave out."""
    has_other_head = not pretrained.num_classes and "For" in str(config.get("architectures"))
    return has_other_head or pretrained.architecture in ("onnx", "unet")


def _export_of(model: str) -> Path | None:
    return next(filter(None, (locate_optional(model, name) for name in _EXPORTS)), None)


def _exported(pretrained: Pretrained, options: Options) -> Subject:
    if pretrained.takes == "texts":
        interface, texts = Interface.of_model(pretrained), pretrained.tokenizer()
        # Of two lengths, so that the length is dynamic.
        examples = [Batch([np.ones((2, n), np.int64)] * (1 + texts.has_mask)) for n in (7, 9)]
        inputs = ["input_ids", "attention_mask"] if texts.has_mask else ["tokens"]
    else:
        interface = Interface.of_model(pretrained)  # before `resized`, which drops the margin
        if options.size and options.size[0] != pretrained.preprocessing.size:
            pretrained = pretrained.resized(options.size[0])
        side = pretrained.preprocessing.size
        examples, inputs = [Batch([np.zeros((2, 3, side, side), np.float32)])], ["images"]
    has_head = pretrained.gives != "features"
    network = sources.exported(
        pretrained.model() if has_head else pretrained.encoder(),
        examples,
        input_names=inputs,
        output_names=["logits" if has_head else "embeddings"],
    )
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


def _label_names(source: str) -> list[str] | None:
    """From a config.json of transformers, unless they are the placeholders that it makes up."""
    with suppress(FileError, OSError, ValueError, KeyError, TypeError):
        names = json.loads(locate(source, "config.json").read_bytes())["id2label"]
        listed = [str(names[str(number)]) for number in range(len(names))]
        return None if listed[:1] == ["LABEL_0"] else listed
    return None
