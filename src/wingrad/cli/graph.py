"""`wingrad graph`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import wingrad as wg
from wingrad.cli.common import Batch, Inputs, Json, Size, is_onnx, print_json
from wingrad.cli.loading import Loaded, Model, load
from wingrad.errors import UntraceableError

if TYPE_CHECKING:
    from wingrad.graph.program import Program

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
    size: Size = None,
    batch: Batch = None,
    inputs: Inputs = None,
    as_json: Json = False,
) -> None:
    """List or draw a model's graph, with its shapes and each convolution's algorithm."""
    program = _trace(load(model, inputs, batch, size), optimize)
    if output is not None:
        program.draw(output)
    if as_json:
        print_json(model=model, optimized=optimize, file=output, **_described(program))
    else:
        print(program if output is None else f"wrote {output}")


def _trace(model: Loaded, optimize: bool) -> "Program":
    try:
        with wg.no_grad(), model.advising():
            program = wg.function(model.module).graph(*model.inputs, optimize=optimize)
    except UntraceableError as error:
        raise UntraceableError(
            f"{model.name} runs eagerly, and has no graph to show: {error}"
        ) from None
    if is_onnx(model.name):
        for port, value in zip(model.module.inputs, program.inputs, strict=False):  # weights follow
            value.node.origin = value.node.origin._replace(name=port.name)
    return program


def _described(program: "Program") -> dict[str, Any]:
    from wingrad.graph.showing.listing import memory_of
    from wingrad.graph.showing.outline import Outline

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
