"""The MODEL of `wingrad graph` and `wingrad profile`, with inputs of the shapes asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

import wingrad as wg
from wingrad.cli.common import check_inputs, is_onnx, sides_of
from wingrad.errors import ArgumentError, FileError, ShapeError

if TYPE_CHECKING:
    from wingrad.nn import Module
    from wingrad.onnx.arrays import Examples

# For each name, its function in `wg.models` and the side of its usual input.
_BUILT_IN = {
    "resnet18": ("resnet18", 224),
    "resnet50": ("resnet50", 224),
    "vgg16": ("vgg16", 224),
    "unet": ("UNet", 256),
}

Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help=f"One of {', '.join(_BUILT_IN)}; an .onnx file; a hub name; or a folder.",
    ),
]


class Loaded(NamedTuple):
    name: str
    module: "Module"  # in eval mode
    inputs: list[Any]  # an ONNX file's arrays, or else a tensor of zeros that takes no memory
    side: int | None = None  # of its usual input, for a model of images
    examples: "Examples | None" = None  # for an ONNX file

    def node_names(self) -> list[str]:
        """Those in an ONNX file, with the nodes in its branches and loops."""
        if self.examples is None:
            return []
        from wingrad.onnx.files import read_model

        graphs, names = [read_model(Path(self.name)).graph], []
        for graph in graphs:
            names += [node.name for node in graph.node]
            graphs += [each.g for node in graph.node for each in node.attribute if each.g.node]
        return names

    @contextmanager
    def advising(self) -> Iterator[None]:
        try:
            with self.examples.advising() if self.examples else nullcontext():
                yield
        except ShapeError as error:
            if self.side is None:
                raise
            raise ShapeError(
                f"{self.name} cannot take an input of shape {self.inputs[0].shape}; "
                f"try --size {self.side} ({error})"
            ) from None


def load(model: str, inputs: list[str] | None, batch: int | None, size: str | None) -> Loaded:
    from wingrad.models.sentences import is_for_sentences

    check_inputs(inputs, is_onnx(model), batch, size)
    sides = sides_of(size)
    if is_onnx(model):
        from wingrad.onnx.arrays import examples_for

        module = wg.onnx.load(model)
        examples = examples_for(model, module.inputs, inputs or (), batch, sides)
        return Loaded(model, module, examples.arrays, examples=examples)
    if os.path.isdir(model) and is_for_sentences(model):
        return _for_sentences(model, batch or 1, sides)
    network, side = _for_images(model)
    shape = (batch or 1, 3, *(sides or (side, side)))
    return Loaded(model, network, [wg.zeros(()).expand(shape)], side)


def _for_sentences(folder: str, batch: int, sides: tuple[int, int] | None) -> Loaded:
    from wingrad.models import SentenceClassifier

    if sides and sides[0] != sides[1]:
        raise ArgumentError("--size is a sentence's length in tokens, such as 32")
    classifier = SentenceClassifier(folder)
    length = sides[0] if sides else classifier.tokenizer([""]).shape[1]
    return Loaded(folder, classifier.model, [wg.zeros((), dtype=wg.int64).expand(batch, length)])


def _for_images(model: str) -> tuple["Module", int]:
    from wingrad import models

    if model in _BUILT_IN and not os.path.isdir(model):
        name, side = _BUILT_IN[model]
        return getattr(models, name)().eval(), side
    try:
        pretrained = models.Pretrained(model)
    except FileError as error:
        raise FileError(f"{error}. The built-in models are {', '.join(_BUILT_IN)}") from None
    return pretrained.model(), pretrained.preprocessing.size
