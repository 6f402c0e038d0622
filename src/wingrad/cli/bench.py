"""`wingrad bench`"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from math import isfinite
from typing import Annotated, Any

import typer

from wingrad.bench import Options, Result, Suite, cases, describe_machine, measure, summarise
from wingrad.bench.method import Case, Timing
from wingrad.bench.options import GPU_SUITES, WINGRAD, NetworkName, Peer, installed_peers
from wingrad.cli.bench_scaling import bench_scaling
from wingrad.cli.common import (
    FINDING,
    Batch,
    Device,
    Inputs,
    Json,
    Size,
    Threads,
    check_inputs,
    console,
    is_onnx,
    print_error,
    print_json,
    sides_of,
    use_threads,
)
from wingrad.cli.info import print_machine
from wingrad.core.device import CPU, as_device
from wingrad.errors import ArgumentError

EXAMPLE = (
    'Example: wingrad bench layers --filter "3x3 forward (16,"\n\n'
    "Example: wingrad bench inference training --network resnet18 --peer pytorch\n\n"
    "Example: wingrad bench model.onnx --batch 8"
)

_SCALING = "scaling"


def bench(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WHAT]...",
            help=f"Any of {', '.join(Suite)}; .onnx files; or scaling.",
            show_default="all of the former",
        ),
    ] = None,
    networks: Annotated[
        list[NetworkName] | None,
        typer.Option("--network", "-n", help="A network to time; repeatable.", show_default="all"),
    ] = None,
    peers: Annotated[
        list[Peer] | None,
        typer.Option("--peer", "-p", help="A peer to time; repeatable.", show_default="installed"),
    ] = None,
    no_peers: Annotated[bool, typer.Option("--no-peers", help="Time only Wingrad.")] = False,
    words: Annotated[
        str, typer.Option("--filter", "-k", help="Only cases with all these words in their title.")
    ] = "",
    seconds: Annotated[
        float, typer.Option(min=0, help="Time spent on each runtime in each case.")
    ] = Options.seconds,
    rounds: Annotated[
        int, typer.Option(min=1, help="Turns into which that time is split.")
    ] = Options.rounds,
    ranks: Annotated[
        int | None, typer.Option(min=2, help="For scaling: processes.", show_default="2")
    ] = None,
    size: Size = None,
    batch: Batch = None,
    inputs: Inputs = None,
    device: Device = "cpu",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Time Wingrad beside PyTorch, ONNX Runtime, OpenVINO and ncnn.

    Times are medians in float32, with each peer in its best setting.
    The speed-up is over the fastest peer, and the error is Wingrad's, in relative L2.
    On a GPU the peer is PyTorch with cuDNN, in strict float32 and in TF32.
    A wrong answer is not timed, and makes the exit status 1.
    It is 2 if none of the peers could run an ONNX file, so that its answer stays unchecked.
    """
    if no_peers and peers:
        raise ArgumentError("--no-peers contradicts --peer; give one of them")
    is_scaling = _SCALING in (targets or ())
    if is_scaling and (targets != [_SCALING] or threads or words or device != "cpu"):
        raise ArgumentError("scaling is timed on its own, on one thread of the CPU for each rank")
    if ranks and not is_scaling:
        raise ArgumentError("--ranks is only for `wingrad bench scaling`")
    files = tuple(filter(is_onnx, targets or ()))
    check_inputs(inputs, bool(files), batch, size)
    if (batch or size) and not files:
        raise ArgumentError("--batch and --size are only for ONNX files")
    if files and list(files) == targets:
        _require_for_files(peers or (), networks)
    use_threads(threads)
    is_on_gpu = as_device(device) != CPU
    usual_peers = [peer for peer in installed_peers() if peer is Peer.PYTORCH or not is_on_gpu]
    usual_suites = GPU_SUITES if is_on_gpu else Suite
    options = Options(
        suites=tuple(
            _suite(each) for each in targets or usual_suites if each not in (*files, _SCALING)
        ),
        files=files,
        inputs=tuple(inputs or ()),
        batch=batch,
        size=sides_of(size),
        networks=tuple(dict.fromkeys(networks or NetworkName)),
        peers=() if no_peers else tuple(dict.fromkeys(peers or usual_peers)),
        device=device,
        filter=words,
        seconds=seconds,
        rounds=rounds,
    )
    if is_scaling:
        bench_scaling(ranks or 2, options, as_json)
        return
    chosen, machine = cases(options), describe_machine()
    if not as_json:
        print_machine(machine)
    results: list[Result] = []
    for _, group in groupby(chosen, lambda case: case.group):
        measured = list(_measure_with_progress(list(group), options))
        results += measured
        if not as_json:
            _print_group(measured, is_on_gpu)
    if as_json:
        summaries = [asdict(summary) for summary in summarise(results)]
        print_json(machine=machine, results=list(map(_as_json, results)), summaries=summaries)
    wrong = [(result, timing) for result in results for timing in result.wrong]
    for result, timing in wrong:
        runtime = f"{timing.runtime} {timing.setting}".strip()
        print_error(f"{runtime} is off by {timing.error:.1e} in {result.group}: {result.name}")
    if wrong:
        raise typer.Exit(FINDING)
    if files:
        _require_checked_files(results, options.peers)


def _require_checked_files(results: Sequence[Result], peers: Sequence[Peer]) -> None:
    from wingrad.bench.onnx import FILE_GROUP
    from wingrad.bench.runtimes import LOADERS

    unchecked = [r.name for r in results if r.group == FILE_GROUP and r.timings[0].error is None]
    if unchecked and not LOADERS.keys().isdisjoint(peers):
        raise ArgumentError(
            f"the answer of {unchecked[0]} is unchecked, as no peer could run it; give inputs "
            "that the file declares, or --no-peers for the time alone"
        )


def _require_for_files(peers: Sequence[Peer], networks: list[NetworkName] | None) -> None:
    from wingrad.bench.runtimes import LOADERS

    if networks:
        raise ArgumentError("--network is not for ONNX files; leave it out")
    if others := [peer for peer in peers if peer not in LOADERS]:
        raise ArgumentError(f"{others[0]} runs no ONNX files; give --peer {' or '.join(LOADERS)}")


def _suite(name: str) -> Suite:
    if name not in list(Suite):
        raise ArgumentError(f"cannot time {name!r}: give an .onnx file, or {', '.join(Suite)}")
    return Suite(name)


def _measure_with_progress(group: Sequence[Case], options: Options) -> Iterator[Result]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    screen = console(stderr=True)
    # A thread that redrew the bar would compete with the work that is timed.
    with Progress(
        *columns, console=screen, auto_refresh=False, transient=True, disable=not screen.is_terminal
    ) as progress:
        task = progress.add_task("", total=len(group))
        for done, case in enumerate(group):
            progress.update(task, completed=done, description=case.title, refresh=True)
            yield measure(case, options)


def _as_json(result: Result) -> dict[str, Any]:
    fields = asdict(result)
    for timing, measured in zip(fields["timings"], result.timings, strict=True):
        timing["correct"] = measured.is_correct
        if not isfinite(timing["error"] or 0):
            timing["error"] = None  # JSON has no NaN
    return {**fields, "speedup": result.speedup}


def _print_group(results: Sequence[Result], with_peer_error: bool) -> None:
    from rich.table import Column, Table

    rows = [_row(result, with_peer_error) for result in results]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    columns = [Column(heading, justify="right") for heading in headings[1:]]
    table = Table(headings[0], *columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    out = console()
    out.line()
    out.print(table, soft_wrap=False)
    for summary in summarise(results) if len(results) > 1 else ():
        out.print(
            f"geometric mean {summary.geometric_mean:.2f}x, "
            f"worst {summary.worst:.2f}x at {summary.worst_case}",
            style="bold",
        )


def _row(result: Result, with_peer_error: bool) -> dict[str, str]:
    ours = result.best(WINGRAD)
    rate = result.flops / ours.seconds / 1e9 if result.flops and ours and ours.seconds else None
    runtimes = dict.fromkeys(timing.runtime for timing in result.timings)
    peer = result.best(Peer.PYTORCH) if with_peer_error else None
    return {
        result.group: result.name,
        "algorithm": result.algorithm,
        "error": _error(result.timings[0]),
        "pytorch's error": _error(peer),
        "GFLOP/s": "" if rate is None else f"{rate:.0f}",
        **{runtime: _duration(result.best(runtime)) for runtime in runtimes},
        "speed-up": "" if result.speedup is None else f"{result.speedup:.2f}x",
    }


def _error(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return "unchecked" if timing.error is None else f"{timing.error:.1e}"


def _duration(timing: Timing | None) -> str:
    if timing is None or timing.seconds is None:
        return "wrong"
    if timing.seconds < 1e-4:
        return f"{timing.seconds * 1e6:.2f} us"
    return f"{timing.seconds * 1e3:.{3 if timing.seconds < 0.01 else 1}f} ms"
