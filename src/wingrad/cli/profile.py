"""`wingrad profile`"""

import os
from typing import Annotated

import typer

import wingrad as wg
from wingrad.atomic import require_writable
from wingrad.cli.common import (
    Batch,
    Device,
    Fold,
    Inputs,
    Json,
    Size,
    Threads,
    print_json,
    use_threads,
)
from wingrad.cli.loading import Model, load
from wingrad.errors import ArgumentError

EXAMPLE = "Example: wingrad profile resnet18 --plot roofline.png --trace trace.json"


def profile(
    model: Model,
    train: Annotated[
        bool, typer.Option("--train", help="Profile a training step: forward, backward and SGD.")
    ] = False,
    eager: Annotated[
        bool, typer.Option("--eager", help="Run op by op, not as an optimised graph.")
    ] = False,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the roofline into a .png or .svg.")
    ] = None,
    trace: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a Chrome trace into a .json.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Rows in each table.")] = 10,
    fold: Fold = True,
    runs: Annotated[
        int | None,
        typer.Option(min=2, max=10000, help="Runs to profile.", show_default="about a second's"),
    ] = None,
    size: Size = None,
    batch: Batch = None,
    inputs: Inputs = None,
    threads: Threads = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Rank a model's ops by the time that they lose against this machine's roofline."""
    from wingrad.profiler import plot as plotting
    from wingrad.profiler.chrome import TRACE
    from wingrad.profiler.repetition import repeat, workload
    from wingrad.profiler.table import table

    if plot is not None:
        plotting.require_plottable(plot)
    if trace is not None:
        if os.path.splitext(trace)[1].lower() != ".json":
            raise ArgumentError(f"cannot write a trace into {trace}: its name must end in .json")
        require_writable(trace, TRACE)
    use_threads(threads)
    place = wg.zeros((), device=device).device
    loaded = load(model, inputs, batch, size)
    try:
        given = [wg.rand(x.shape) if loaded.side else wg.as_tensor(x) for x in loaded.inputs]
        run = workload(loaded.module.to(place), [x.to(place) for x in given], train, eager)
        with loaded.advising():
            profiled, overhead = repeat(run, place, runs, file_names=loaded.node_names())
    except MemoryError:
        raise ArgumentError(f"{model} ran out of memory; try a smaller --batch or --size") from None
    report = profiled.report()
    shown = report.folded() if fold else report
    if plot is not None:
        plotting.plot(plot, shown)
    if trace is not None:
        profiled.export_chrome_trace(trace)
    if as_json:
        asked = {"model": model, "train": train, "eager": eager, "plot": plot, "trace": trace}
        print_json(**asked, overhead=overhead._asdict(), **report.as_dict())
        return
    print(table(shown, top), end="\n\n")
    print(
        f"profiling cost {overhead.fraction:+.1%} (give or take {overhead.margin:.1%}) of the "
        f"{1e3 * overhead.unprofiled_seconds:.2f} ms that a run in between took without it"
    )
    for path in filter(None, (plot, trace)):
        print(f"wrote {path}")
