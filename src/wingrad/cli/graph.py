"""`wingrad graph`"""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wingrad as wg
from wingrad.cli.common import (
    Batch,
    Inputs,
    Json,
    Size,
    check_inputs,
    is_onnx,
    print_json,
    sides_of,
)
from wingrad.errors import ArgumentError, FileError, ShapeError, UntraceableError

if TYPE_CHECKING:
    from wingrad.graph.program import Program
    from wingrad.nn import Module

EXAMPLE = "Example: wingrad graph resnet18 --size 224 -o graph.svg"

# For each name, its function in `wg.models` and the side of its usual input.
_BUILT_IN = {
    "resnet18": ("resnet18", 224),
    "resnet50": ("resnet50", 224),
    "vgg16": ("vgg16", 224),
    "unet": ("UNet", 256),
}


def graph(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help=f"One of {', '.join(_BUILT_IN)}; an .onnx file; a hub name; or a folder.",
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Draw into this .svg, .png, .pdf or .dot file. Only .dot needs no Graphviz.",
        ),
    ] = None,
    optimize: Annotated[
        bool, typer.Option(help="Show the graph after optimisation, or as it was traced.")
    ] = True,
    size: Size = None,
    batch: Batch = None,
    inputs: Inputs = None,
    as_json: Json = False,
) -> None:
    """List or draw a model's graph, with its shapes and each convolution's algorithm."""
    from wingrad.models.sentences import is_for_sentences

    check_inputs(inputs, is_onnx(model), batch, size)
    if is_onnx(model):
        program = _trace_onnx(model, inputs, batch, sides_of(size), optimize)
    elif os.path.isdir(model) and is_for_sentences(model):
        program = _trace_sentences(model, batch or 1, sides_of(size), optimize)
    else:
        program = _trace_images(model, batch or 1, sides_of(size), optimize)
    if output is not None:
        program.draw(output)
    if as_json:
        print_json(model=model, optimized=optimize, file=output, **_described(program))
    else:
        print(program if output is None else f"wrote {output}")


def _trace_onnx(
    path: str,
    inputs: list[str] | None,
    batch: int | None,
    sides: tuple[int, int] | None,
    optimize: bool,
) -> "Program":
    from wingrad.onnx.arrays import inputs_for

    module = wg.onnx.load(path)
    arrays = inputs_for(module.inputs, inputs or (), batch, sides)
    try:
        with wg.no_grad():
            program = wg.function(module).graph(*arrays, optimize=optimize)
    except UntraceableError as error:
        raise UntraceableError(f"{path} runs eagerly, and has no graph to show: {error}") from None
    for port, value in zip(module.inputs, program.inputs, strict=False):  # the weights follow
        value.node.origin = value.node.origin._replace(name=port.name)
    return program


def _trace_sentences(
    folder: str, batch: int, sides: tuple[int, int] | None, optimize: bool
) -> "Program":
    from wingrad.models import SentenceClassifier

    if sides and sides[0] != sides[1]:
        raise ArgumentError("--size is a sentence's length in tokens, such as 32")
    classifier = SentenceClassifier(folder)
    length = sides[0] if sides else classifier.tokenizer([""]).shape[1]
    tokens = wg.zeros((), dtype=wg.int64).expand(batch, length)
    with wg.no_grad():
        return wg.function(classifier.model).graph(tokens, optimize=optimize)


def _trace_images(
    model: str, batch: int, sides: tuple[int, int] | None, optimize: bool
) -> "Program":
    network, side = _load(model)
    shape = (batch, 3, *(sides or (side, side)))
    try:
        with wg.no_grad():
            return wg.function(network).graph(wg.zeros(()).expand(shape), optimize=optimize)
    except ShapeError as error:
        raise ShapeError(
            f"{model} cannot take an input of shape {shape}; try --size {side} ({error})"
        ) from None


def _load(model: str) -> tuple["Module", int]:
    """The model in eval mode, and the side of its usual input."""
    from wingrad import models

    if model in _BUILT_IN and not os.path.isdir(model):
        name, side = _BUILT_IN[model]
        return getattr(models, name)().eval(), side
    try:
        pretrained = models.Pretrained(model)
    except FileError as error:
        raise FileError(f"{error}. The built-in models are {', '.join(_BUILT_IN)}") from None
    return pretrained.model(), pretrained.preprocessing.size


def _described(program: "Program") -> dict[str, Any]:
    from wingrad.graph.listing import memory_of
    from wingrad.graph.outline import Outline

    outline, memory = Outline(program), memory_of(program)
    names = outline.names
    nodes = [
        {
            "op": entry.node.kind,
            "inputs": [names[value] for value in entry.node.inputs],
            "outputs": [
                {"name": names[value], "dtype": value.spec.dtype.name, "shape": value.spec.shape}
                for value in entry.node.outputs
            ],
            "algorithm": entry.algorithm,
            "residual": entry.residual and names[entry.residual],
            "activation": entry.activation,
        }
        for entry in outline.entries
    ]
    results = [names[value] for value in program.outputs]
    return {"nodes": nodes, "results": results, "activation_bytes": memory and memory._asdict()}
