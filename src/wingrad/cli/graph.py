"""`wingrad graph`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wingrad as wg
from wingrad.cli.common import Batch, Fold, Inputs, Json, Size, is_onnx, print_json
from wingrad.cli.loading import Loaded, Model, load

if TYPE_CHECKING:
    from wingrad.graph.ir import Value
    from wingrad.graph.program import Program
    from wingrad.graph.showing.outline import Entry, Outline

EXAMPLE = "Example: wingrad graph resnet18 --size 224 -o graph.svg"


def graph(
    model: Model,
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
    fold: Fold = True,
    size: Size = None,
    batch: Batch = None,
    inputs: Inputs = None,
    as_json: Json = False,
) -> None:
    """List or draw a model's graph, with its shapes and each convolution's algorithm."""
    from wingrad.graph.showing.drawing import draw
    from wingrad.graph.showing.listing import listing, memory_of
    from wingrad.graph.showing.outline import Outline, Style

    loaded = load(model, inputs, batch, size)
    program = _trace(loaded, optimize)
    style, memory = Style(fold, optimize, loaded.node_names()), memory_of(program)
    if output is not None:
        draw(program, output, memory, style)
    if as_json:
        outline = Outline(program, style._replace(fold=False))
        print_json(
            model=model,
            optimized=optimize,
            file=output,
            **_described(outline.entries, program.outputs, outline),
            activation_bytes=memory and memory._asdict(),
        )
    else:
        print(listing(program, memory, style) if output is None else f"wrote {output}")


def _trace(model: Loaded, optimize: bool) -> "Program":
    with wg.no_grad(), model.advising():
        program = wg.function(model.module).graph(*model.inputs, optimize=optimize)
    if is_onnx(model.name):
        for port, value in zip(model.module.inputs, program.inputs, strict=False):  # weights follow
            value.node.origin = value.node.origin._replace(name=port.name)
    return program


def _described(
    entries: Sequence["Entry"], results: Sequence["Value"], outline: "Outline"
) -> dict[str, Any]:
    names = outline.names
    nodes = [
        {
            "op": entry.node.kind,
            "inputs": [names[value] for value in entry.reads],
            "outputs": [_output(value, names[value]) for value in entry.node.outputs],
            "algorithm": entry.algorithm,
            "residual": entry.residual and names[entry.residual],
            "activation": entry.activation,
            "bodies": [
                {"title": body.title, **_described(body.entries, body.results, outline)}
                for body in entry.bodies
            ],
        }
        for entry in entries
    ]
    return {"nodes": nodes, "results": [names[value] for value in results]}


def _output(value: "Value", name: str) -> dict[str, Any]:
    """A size that only a run tells is given as its formula."""
    shape = [size if isinstance(size, int) else str(size) for size in value.spec.shape]
    return {"name": name, "dtype": value.spec.dtype.name, "shape": shape}
