"""`wingrad bench compile`"""

import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING

from wingrad.bench import Options, Result, describe_machine, measure
from wingrad.bench.options import Peer
from wingrad.cli.bench_report import described, print_group, print_means
from wingrad.cli.common import console, print_json, print_table, with_progress
from wingrad.cli.info import print_machine
from wingrad.errors import ArgumentError, MissingDependencyError
from wingrad.extras import pip_command

if TYPE_CHECKING:
    from wingrad.bench.compiled import Training


def bench_compile(options: Options, as_json: bool) -> list[Result]:
    if find_spec("torch") is None:
        raise MissingDependencyError(f"timing compile needs PyTorch: run `{pip_command('torch')}`")
    if Peer.PYTORCH not in options.peers:
        raise ArgumentError("compile has nothing to time without the peer pytorch; add that")
    from wingrad.bench.compiled import inference_case, train
    from wingrad.bench.pytorch_models import WORKLOADS

    trained, served = (_chosen(kind, options) for kind in ("training", "inference"))
    if not (trained or served):
        raise ArgumentError(
            f"no case has all of {options.filter!r} in its title; titles look like 'training unet'"
        )
    if not as_json:
        print_machine(describe_machine())
    runs = [train(name, WORKLOADS[name], options) for name in with_progress(trained, str)]
    steps = [run.result for run in runs]
    if runs and not as_json:
        console().line()
        print_table([*map(_row, runs)], left=2)
        print_means(steps)
    cases = [inference_case(name, WORKLOADS[name]) for name in served]
    calls = [measure(case, options) for case in with_progress(cases, lambda case: case.title)]
    if calls and not as_json:
        print_group(calls, with_peer_error=False)
    if as_json:
        starts = {run.result.name: {k: v._asdict() for k, v in run.starts.items()} for run in runs}
        print_json(machine=describe_machine(), **described(steps + calls), starts=starts)
    return steps + calls


def _chosen(kind: str, options: Options) -> list[str]:
    from wingrad.bench.pytorch_models import WORKLOADS

    names = [name for name in WORKLOADS if options.selects(f"{kind} {name}")]
    missing = {each for name in names if find_spec(each := WORKLOADS[name].package) is None}
    if missing:
        command = pip_command(*sorted(missing))
        if all(WORKLOADS[name].package in missing for name in names):
            raise MissingDependencyError(f"these models are not installed: run `{command}`")
        warnings.warn(f"some models are left out; for all, run `{command}`", stacklevel=1)
    return [name for name in names if WORKLOADS[name].package not in missing]


def _row(run: "Training") -> dict[str, str]:
    """Each of the last three columns has Wingrad, eager PyTorch and its default compiler."""
    result, starts = run.result, run.starts.values()
    steps = [f"{1e3 * each.seconds:.0f}" if each.seconds else "wrong" for each in result.timings]
    return {
        "training step": result.name,
        "layout": "channels-last" if run.channels_last else "row-major",
        "error": f"{result.timings[0].error:.1e}",
        "speed-up": f"{result.speedup:.2f}x" if result.speedup else "",
        f"ms: {' / '.join(run.starts)}": " / ".join(steps),
        "first step, s": " / ".join(f"{each.first_seconds:.1f}" for each in starts),
        "peak MB": " / ".join(f"{each.peak_bytes / 1e6:.0f}" for each in starts),
    }
