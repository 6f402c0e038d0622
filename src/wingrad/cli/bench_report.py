"""The results of `wingrad bench`, as tables and as JSON."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import isfinite
from typing import Any

from wingrad.bench import Result, Summary, summarise
from wingrad.bench.method import Timing
from wingrad.bench.options import FILE_GROUP, WINGRAD, Peer
from wingrad.cli.common import console, say
from wingrad.text import printable


def described(results: Sequence[Result]) -> dict[str, Any]:
    return {
        "results": list(map(_as_json, results)),
        "summaries": list(map(asdict, summarise(results))),
        "first_summaries": list(map(asdict, summarise(results, of_first=True))),
    }


def _as_json(result: Result) -> dict[str, Any]:
    fields = asdict(result)
    for timing, measured in zip(fields["timings"], result.timings, strict=True):
        timing["correct"] = result.is_correct(measured)
        if not isfinite(timing["error"] or 0):
            timing["error"] = None  # JSON has no NaN
    return {**fields, "speedup": result.speedup, "first_speedup": result.first_speedup}


def print_group(results: Sequence[Result], with_peer_error: bool) -> None:
    runtimes = list(dict.fromkeys(each.runtime for result in results for each in result.timings))
    if results[0].group == FILE_GROUP:
        _print_rows([_first_row(result, runtimes) for result in results])
        _print_means(summarise(results, of_first=True), results, "mean to the first answer")
    if quantized := [result for result in results if result.tolerance]:
        _print_rows([_errors_row(result, runtimes) for result in quantized])
        if not all(result.is_correct(each) for result in quantized for each in result.timings):
            say("* beyond the tolerance; a peer's sums saturate without VNNI, so it is still timed")
    _print_rows([_row(result, runtimes, with_peer_error) for result in results])
    print_means(results)


def print_means(results: Sequence[Result]) -> None:
    _print_means(summarise(results), results, "geometric mean")


def _print_rows(rows: Sequence[Mapping[str, str]]) -> None:
    from rich.table import Column, Table

    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    columns = [Column(heading, justify="right") for heading in headings[1:]]
    table = Table(Column(headings[0], overflow="fold"), *columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(row[heading]) for heading in headings))
    out = console()
    out.line()
    out.print(table, soft_wrap=False)


def _print_means(summaries: Sequence[Summary], results: Sequence[Result], title: str) -> None:
    compared = sum(result.speedup is not None for result in results)
    for summary in summaries if len(results) > 1 or results[0].group == FILE_GROUP else ():
        some = f" over {compared} of the {len(results)}" if compared < len(results) else ""
        worst = f", worst {summary.worst:.2f}x at {summary.worst_case}" if compared > 1 else ""
        say(f"{title} {summary.geometric_mean:.2f}x{some}{worst}", style="bold")


def _row(result: Result, runtimes: Sequence[str], with_peer_error: bool) -> dict[str, str]:
    ours = result.best(WINGRAD)
    rate = result.flops / ours.seconds / 1e9 if result.flops and ours and ours.seconds else None
    peer = result.best(Peer.PYTORCH) if with_peer_error else None
    inputs = ", ".join(map(os.path.basename, result.inputs)) or "made up"
    return {
        result.group: result.name,
        "inputs": inputs if result.group == FILE_GROUP else "",
        "algorithm": result.algorithm,
        "error": _error(result.timings[0]),
        "pytorch's error": _error(peer),
        "GFLOP/s": "" if rate is None else f"{rate:.0f}",
        **{runtime: _time(result, runtime) for runtime in runtimes},
        "speed-up": _ratio(result.speedup),
    }


def _first_row(result: Result, runtimes: Sequence[str]) -> dict[str, str]:
    times = {each.runtime: _duration(each.first_seconds or 0) for each in result.timings}
    return {
        "load and first answer": result.name,
        **{runtime: times.get(runtime, "") for runtime in runtimes},
        "speed-up": _ratio(result.first_speedup),
    }


def _errors_row(result: Result, runtimes: Sequence[str]) -> dict[str, str]:
    errors = {t.runtime: ("" if result.is_correct(t) else "*") + _error(t) for t in result.timings}
    return {
        "error of a quantised file": result.name,
        **{runtime: errors.get(runtime, "") for runtime in runtimes},
        "tolerance": f"{result.tolerance:.1e}",
    }


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _error(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return "unchecked" if timing.error is None else f"{timing.error:.1e}"


def _time(result: Result, runtime: str) -> str:
    if (timing := result.best(runtime)) and timing.seconds is not None:
        return _duration(timing.seconds)
    return "wrong" if any(each.runtime == runtime for each in result.timings) else ""


def _duration(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.2f} us"
    return f"{seconds * 1e3:.{3 if seconds < 0.01 else 1}f} ms"
