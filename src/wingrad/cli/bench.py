"""`wingrad bench`"""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from wingrad.bench import Options, Result, Suite, cases, describe_machine, measure
from wingrad.bench.options import FILE_GROUP, GPU_SUITES, NetworkName, Peer, installed_peers
from wingrad.bench.runtimes import LOADERS
from wingrad.cli.bench_compile import bench_compile
from wingrad.cli.bench_files import files_in, measure_files, onnx_files_in, title_of
from wingrad.cli.bench_report import described, print_group
from wingrad.cli.bench_scaling import bench_scaling
from wingrad.cli.common import (
    BAD_INPUT,
    FINDING,
    Batch,
    Device,
    Inputs,
    Json,
    Size,
    Threads,
    check_inputs,
    is_onnx,
    print_error,
    print_json,
    say,
    sides_of,
    use_threads,
    with_progress,
)
from wingrad.cli.info import print_machine
from wingrad.core.device import CPU, as_device
from wingrad.errors import ArgumentError

if TYPE_CHECKING:
    from wingrad.bench.isolation import Failure

EXAMPLE = (
    'Example: wingrad bench layers --filter "3x3 forward (16,"\n\n'
    "Example: wingrad bench inference training --network resnet18 --peer pytorch\n\n"
    "Example: wingrad bench model.onnx --batch 8\n\n"
    "Example: wingrad bench models/\n\n"
    'Example: wingrad bench compile --filter "training resnet18"'
)

_SCALING, _COMPILE = _ALONE = "scaling", "compile"


def bench(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WHAT]...",
            help=f"Any of {', '.join(Suite)}; .onnx files; folders of them; scaling; or compile.",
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
    An ONNX file gets the inputs in the .npz beside it, or else made-up ones.
    A wrong answer is not timed, and makes the exit status 1. So does a crash.
    It is 2 if a file is refused, or if no peer could run it, so that its answer stays unchecked.
    """
    if no_peers and peers:
        raise ArgumentError("--no-peers contradicts --peer; give one of them")
    is_scaling = _SCALING in (targets or ())
    if is_scaling and (targets != [_SCALING] or threads or words or device != "cpu"):
        raise ArgumentError("scaling is timed on its own, on one thread of the CPU for each rank")
    is_compile = _COMPILE in (targets or ())
    if is_compile and (targets != [_COMPILE] or networks or device != "cpu"):
        raise ArgumentError("compile is timed on its own, on the CPU; choose models with --filter")
    if ranks and not is_scaling:
        raise ArgumentError("--ranks is only for `wingrad bench scaling`")
    paths = [each for each in targets or () if _is_path(each)]
    files = list(dict.fromkeys(file for path in paths for file in files_in(path)))
    check_inputs(inputs, bool(files), batch, size)
    if (batch or size) and not files:
        raise ArgumentError("--batch and --size are only for ONNX files")
    if only_files := bool(files) and paths == targets:
        _require_for_files(peers or (), networks)
    use_threads(threads)
    is_on_gpu = as_device(device) != CPU
    if files and is_on_gpu:
        raise ArgumentError("ONNX files are timed on the CPU; leave out --device")
    installed = installed_peers(converts=not only_files)
    usual_peers = [peer for peer in installed if peer is Peer.PYTORCH or not is_on_gpu]
    usual_suites = GPU_SUITES if is_on_gpu else Suite
    options = Options(
        suites=tuple(
            _suite(each) for each in targets or usual_suites if each not in (*paths, *_ALONE)
        ),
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
    elif is_compile:
        _conclude(bench_compile(options, as_json), [], options.peers)
    else:
        _time(options, files, apart=len(files) > 1 or files != paths, as_json=as_json)


def _time(options: Options, files: Sequence[str], apart: bool, as_json: bool) -> None:
    chosen, machine = cases(options, list(map(title_of, files))), describe_machine()
    if not as_json:
        print_machine(machine)
    results: list[Result] = []
    failures: list[Failure] = []
    # The files come first, so that a fault in one shows before the suites take their minutes.
    if files := [file for file in files if options.selects(title_of(file))]:
        results, failures = measure_files(files, options, apart)
    if results and not as_json:
        print_group(results, options.is_on_gpu)
    if failures and not as_json:
        say(f"not timed: {', '.join(failure.file for failure in failures)}")
    for _, group in groupby(chosen, lambda case: case.group):
        measured = [measure(case, options) for case in with_progress([*group], lambda c: c.title)]
        results += measured
        if not as_json:
            print_group(measured, options.is_on_gpu)
    if as_json:
        print_json(machine=machine, **described(results), failures=[f._asdict() for f in failures])
    _conclude(results, failures, options.peers)


def _conclude(
    results: Sequence[Result], failures: Sequence["Failure"], peers: Sequence[Peer]
) -> None:
    """Name the answers that are wrong or unchecked, and leave with the status that is due."""
    wrong = [(result, timing) for result in results for timing in result.wrong]
    for result, timing in wrong:
        runtime = f"{timing.runtime} {timing.setting}".strip()
        print_error(f"{runtime} is off by {timing.error:.1e} in {result.group}: {result.name}")
    files = [r for r in results if r.group == FILE_GROUP and not LOADERS.keys().isdisjoint(peers)]
    unchecked = [result for result in files if result.timings[0].error is None]
    for result in unchecked:
        print_error(
            f"the answer of {result.name} is unchecked, as no peer could run it; give inputs "
            "that the file declares, or --no-peers for the time alone"
        )
    if wrong or not all(failure.is_bad_input for failure in failures):
        raise typer.Exit(FINDING)
    if failures or unchecked:
        raise typer.Exit(BAD_INPUT)


def _is_path(target: str) -> bool:
    """A suite's name means the suite, wherever the command is run."""
    if target not in (*Suite, *_ALONE):
        return is_onnx(target) or os.path.isdir(target)
    with suppress(OSError):
        if onnx_files_in(target):
            warnings.warn(f"timing the suite {target}; the folder is ./{target}", stacklevel=1)
    return False


def _require_for_files(peers: Sequence[Peer], networks: list[NetworkName] | None) -> None:
    if networks:
        raise ArgumentError("--network is not for ONNX files; leave it out")
    if others := [peer for peer in peers if peer not in LOADERS]:
        raise ArgumentError(f"{others[0]} runs no ONNX files; give --peer {' or '.join(LOADERS)}")


def _suite(name: str) -> Suite:
    if name not in list(Suite):
        raise ArgumentError(
            f"cannot time {name!r}: give an .onnx file, a folder of them, or {', '.join(Suite)}"
        )
    return Suite(name)
