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
    from wingrad.models import Pretrained
    from wingrad.nn import Module
    from wingrad.onnx.arrays import Examples

# For each name, its function in `wg.models` and the side of its usual input.
_BUILT_IN = {
    "resnet18": ("resnet18", 224),
    "resnet50": ("resnet50", 224),
    "vgg16": ("vgg16", 224),
    "unet": ("UNet", 256),
}
_USUAL_LENGTH = 16  # of a sentence, in tokens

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
    check_inputs(inputs, is_onnx(model), batch, size)
    sides = sides_of(size)
    if is_onnx(model):
        from wingrad.onnx.arrays import examples_for

        module = wg.onnx.load(model)
        examples = examples_for(model, module.inputs, inputs or (), batch, sides)
        return Loaded(model, module, examples.arrays, examples=examples)
    if model in _BUILT_IN and not os.path.isdir(model):
        name, side = _BUILT_IN[model]
        return _for_photos(model, getattr(wg.models, name)().eval(), side, batch or 1, sides)
    try:
        pretrained = wg.models.Pretrained(model)
    except FileError as error:
        raise FileError(f"{error}. The built-in models are {', '.join(_BUILT_IN)}") from None
    if pretrained.takes == "texts":
        return _for_texts(pretrained, batch or 1, sides)
    side = pretrained.preprocessing.size
    if sides and sides[0] == sides[1] != side and pretrained.gives != "masks":
        pretrained = pretrained.resized(sides[0])  # which interpolates a ViT's positions
    return _for_photos(model, _network(pretrained), side, batch or 1, sides)


def _network(pretrained: "Pretrained") -> "Module":
    return pretrained.encoder() if pretrained.gives == "features" else pretrained.model()


def _for_photos(
    name: str, network: "Module", side: int, batch: int, sides: tuple[int, int] | None
) -> Loaded:
    return Loaded(name, network, [wg.zeros(()).expand(batch, 3, *(sides or (side, side)))], side)


def _for_texts(pretrained: "Pretrained", batch: int, sides: tuple[int, int] | None) -> Loaded:
    texts = pretrained.tokenizer()
    if sides and sides[0] != sides[1]:
        raise ArgumentError("--size is a sentence's length in tokens, such as 32")
    length = sides[0] if sides else min(_USUAL_LENGTH, texts.max_length)
    inputs = [wg.ones((), dtype=wg.int64).expand(batch, length) for _ in range(1 + texts.has_mask)]
    return Loaded(os.fspath(pretrained.source), _network(pretrained), inputs)
