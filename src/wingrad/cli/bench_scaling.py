"""`wingrad bench scaling`"""

from dataclasses import asdict

import typer

from wingrad.bench import Options, describe_machine
from wingrad.cli.common import FINDING, console, print_error, print_json
from wingrad.cli.info import print_machine

_MODELLED_RANKS = (2, 4, 8, 16, 32, 64, 128, 256)
# Bytes a second for each rank, and the seconds that a message takes.
_LINKS = {
    "1 Gb/s, 100 us": (1e9 / 8, 100e-6),
    "10 Gb/s, 25 us": (10e9 / 8, 25e-6),
    "100 Gb/s, 2 us": (100e9 / 8, 2e-6),
}


def bench_scaling(ranks: int, options: Options, as_json: bool) -> None:
    from wingrad.bench.scaling import measure
    from wingrad.bench.training import TOLERANCE

    out, results = console(), []
    out.quiet = as_json
    if not as_json:
        print_machine(describe_machine() | {"threads": "1 a rank"})
    for network in options.networks:
        found = measure(network, ranks, options)
        if found.error is not None and not found.error <= TOLERANCE:
            print_error(f"the update of {network} is off PyTorch's by {found.error:.1e}")
            raise typer.Exit(FINDING)
        modelled = {
            name: {n: found.modelled_efficiency(n, *link) for n in _MODELLED_RANKS}
            for name, link in _LINKS.items()
        }
        results.append({**asdict(found), "efficiency": found.efficiency, "modelled": modelled})
        out.print(f"\n{network}, {found.batch} samples a rank", style="bold")
        out.print(f"1 rank    {found.alone * 1e3:7.0f} ms")
        out.print(
            f"{ranks} ranks   {found.together * 1e3:7.0f} ms, efficiency {found.efficiency:.1%}"
        )
        if found.pytorch is not None:
            speedup = f"speed-up {found.pytorch / found.together:.2f}x, error {found.error:.1e}"
            out.print(f"PyTorch   {found.pytorch * 1e3:7.0f} ms on {ranks} ranks; {speedup}")
        else:
            out.print("the update is unchecked, as PyTorch was not run")
        out.print("\na model, not a measurement: efficiency by link and ranks")
        out.print(" " * 14 + "".join(f"{n:6}" for n in _MODELLED_RANKS))
        for name, row in modelled.items():
            out.print(name + "".join(f"{share:6.0%}" for share in row.values()))
    if as_json:
        print_json(machine=describe_machine(), scaling=results)
