"""`wingrad quantize`"""

import shlex
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from wingrad.cli.common import (
    FINDING,
    Json,
    Threads,
    console,
    print_error,
    print_json,
    print_table,
    read_lines,
    say,
    sides_of,
    use_threads,
    with_progress,
)
from wingrad.cli.run import Pixels

if TYPE_CHECKING:
    from wingrad.quantization.batches import Batch
    from wingrad.quantization.search import LayerReport
    from wingrad.recipes.quantizing import Result

EXAMPLE = (
    "Example: wingrad quantize pets --data photos/ -o pets-int8.onnx\n\n"
    "Example: wingrad quantize bert.onnx --data reviews.csv --tokenizer bert/ -o int8.onnx"
)
_LAYERS_SHOWN, _BAR = 12, 30


class Metric(StrEnum):
    ACCURACY = "accuracy"
    AGREEMENT = "agreement"
    SIMILARITY = "similarity"


def _option(help: str, default: str | bool = False, panel: str = "Options", **others: Any) -> Any:
    return typer.Option(help=help, show_default=default, rich_help_panel=panel, **others)


def quantize(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A folder of wingrad train's, a hub name, or an .onnx file."
        ),
    ],
    data: Annotated[
        str,
        typer.Option(
            "--data",
            metavar="DATA",
            help="A folder of photos; a CSV, TSV or .txt of sentences; or an .npy or .npz file.",
        ),
    ],
    out: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT", help="The .onnx file to write.")
    ],
    max_drop: Annotated[float, _option("Points that the metric may lose.", True)] = 1.0,
    max_float: Annotated[
        float, _option("The share of the multiplications that may stay float.", True)
    ] = 0.5,
    metric: Annotated[
        Metric | None, _option("What to judge by.", "the first that DATA and MODEL allow")
    ] = None,
    samples: Annotated[int, _option("The most samples of DATA to use.", True, min=48)] = 2256,
    labels: Annotated[
        str | None, _option("The names of MODEL's classes, one on each line.", metavar="FILE")
    ] = None,
    full_range: Annotated[
        bool,
        typer.Option(
            "--full-range",
            help="Weights use all 8 bits, which saturates in other runtimes on x86 without VNNI.",
        ),
    ] = False,
    plot: Annotated[
        str | None, _option("Draw each layer's error into a .png or .svg.", metavar="FILE")
    ] = None,
    seed: Annotated[int, _option("Of the choice of samples.", True, min=0)] = 0,
    size: Annotated[
        str | None, _option("The side, or HEIGHTxWIDTH.", "the model's own", "For photos")
    ] = None,
    pixels: Annotated[
        Pixels | None, _option("As for wingrad run.", "imagenet; unit for grey", "For photos")
    ] = None,
    bgr: Annotated[
        bool, typer.Option("--bgr", help="Colours in reverse.", rich_help_panel="For photos")
    ] = False,
    tokenizer: Annotated[
        str | None,
        _option("A tokenizer.json, its folder or a hub name.", "beside MODEL", "For sentences"),
    ] = None,
    text_column: Annotated[str | None, _option("Its header.", "text", "For sentences")] = None,
    label_column: Annotated[str | None, _option("Its header.", "label", "For sentences")] = None,
    encoding: Annotated[str | None, _option("Such as cp1252.", "utf-8", "For sentences")] = None,
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Make an int8 model, as standard ONNX.

    The most sensitive layers stay float until it meets --max-drop on samples that it was not
    calibrated on. If it cannot, OUT is the best model found, and the exit status is 1.
    """
    from wingrad.quantization import plot as plotting
    from wingrad.quantization.search import Target
    from wingrad.recipes import quantizing

    use_threads(threads)
    if plot is not None:
        plotting.require_plottable(plot)
    options = quantizing.Options(
        target=Target(max_drop, max_float),
        samples=samples,
        metric=cast(Any, metric and metric.value),
        full_range=full_range,
        seed=seed,
        labels=None if labels is None else read_lines(labels),
        size=sides_of(size),
        pixels=pixels and pixels.value,
        bgr=bgr,
        tokenizer=tokenizer,
        text_column=text_column,
        label_column=label_column,
        encoding=encoding,
    )
    result = quantizing.quantize(
        model, data, out, options, lambda note: say(note, stderr=True), _progress
    )
    if as_json:
        print_json(model=model, output=out, max_drop=max_drop, **_fields(result))
    else:
        _print_layers(result.report.layers)
        _print_summary(result)
        say(f"wrote {out}; try it with: wingrad run {shlex.quote(out)} INPUT...")
    if plot is not None:
        plotting.plot(plot, result.report.layers, model)
    if not result.report.met:
        print_error(
            f"{result.report.shortfall(options.target)}; {out} is the best model found. Raise "
            "--max-drop or --max-float, or give more samples"
        )
        raise typer.Exit(FINDING)


def _progress(batches: "Sequence[Batch]", title: str) -> "Iterator[Batch]":
    if not console(stderr=True).is_terminal:
        say(title, stderr=True)
    return (batches[at] for at in with_progress(range(len(batches)), lambda _: title))


def _print_layers(layers: "Sequence[LayerReport]") -> None:
    worst = sorted(layers, key=lambda layer: -layer.error)[:_LAYERS_SHOWN]
    mark = "#" if console().options.ascii_only else "█"
    rows = [
        {
            "layer": layer.name,
            "in": "float" if layer.is_float else "int8",
            "its error in the output": mark * round(_BAR * layer.error / (worst[0].error or 1)),
            "": f"{layer.error:.2%}",
        }
        for layer in worst
    ]
    print_table(rows, left=3)


def _print_summary(result: "Result") -> None:
    from wingrad.graph.showing.listing import size_text

    report, (large, small), (slow, fast) = result.report, result.sizes, result.seconds
    assert report.score is not None
    score, kept = report.score, [layer for layer in report.layers if layer.is_float]
    spread = f" (standard error {score.uncertainty:.2f})" if score.uncertainty else ""
    rows = [
        ("size", size_text(large), size_text(small), f"{small / large:.1%} of it"),
        (
            f"time for a batch of {result.batch}",
            *(f"{1000 * slow:.2f} ms", f"{1000 * fast:.2f} ms", f"{slow / fast:.2f}x as fast"),
        ),
        (
            f"{report.metric} on {score.samples:,} samples",
            *(
                f"{score.before:.2f}%",
                f"{score.after:.2f}%",
                f"{0 - score.drop:+.2f} points{spread}",
            ),
        ),
    ]
    print_table([dict(zip(("", "float", "int8", "change"), row, strict=True)) for row in rows])
    say(
        f"{len(report.layers) - len(kept)} of {len(report.layers)} layers are int8, with "
        f"{1 - sum(layer.share for layer in kept):.1%} of their multiplications"
    )


def _fields(result: "Result") -> dict[str, Any]:
    report = result.report
    assert report.score is not None
    return {
        "met": report.met,
        "metric": report.metric,
        "score": report.score._asdict(),
        "samples": dict(zip(("calibrating", "guiding", "judging"), result.samples, strict=True)),
        "bytes": dict(zip(("before", "after"), result.sizes, strict=True)),
        "seconds": dict(zip(("before", "after"), result.seconds, strict=True)),
        "batch": result.batch,
        "trials": [{"float_layers": kept, **score._asdict()} for kept, score in report.trials],
        "layers": [layer._asdict() for layer in report.layers],
    }
