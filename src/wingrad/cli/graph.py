"""`wingrad graph`"""

import os
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wingrad.cli.common import Json, print_json
from wingrad.errors import ArgumentError, FileError, ShapeError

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
_SIZE = re.compile(r"([1-9][0-9]{0,4})(?:x([1-9][0-9]{0,4}))?")


def graph(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help=f"One of {', '.join(_BUILT_IN)}; or a hub name or a folder, as for `wingrad run`.",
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
    size: Annotated[
        str | None,
        typer.Option(help="The input's side, or HEIGHTxWIDTH.", show_default="the model's own"),
    ] = None,
    batch: Annotated[int, typer.Option(min=1, max=65536, help="Images in the input.")] = 1,
    as_json: Json = False,
) -> None:
    """List or draw a model's graph, with its shapes and each convolution's algorithm."""
    import wingrad as wg

    sides = None if size is None else _sides(size)
    network, side = _load(model)
    shape = (batch, 3, *(sides or (side, side)))
    try:
        with wg.no_grad():
            program = wg.function(network).graph(wg.zeros(()).expand(shape), optimize=optimize)
    except ShapeError as error:
        raise ShapeError(
            f"{model} cannot take an input of shape {shape}; try --size {side} ({error})"
        ) from None
    if output is not None:
        program.draw(output)
    if as_json:
        print_json(model=model, optimized=optimize, file=output, **_described(program))
    else:
        print(program if output is None else f"wrote {output}")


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


def _sides(size: str) -> tuple[int, int]:
    match = _SIZE.fullmatch(size)
    if match is None:
        raise ArgumentError(f"--size must be like 224 or 480x640, from 1 to 99999, not {size!r}")
    return int(match[1]), int(match[2] or match[1])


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
