"""What `wingrad check` shows in a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from wingrad.cli.common import console, print_table, say

if TYPE_CHECKING:
    from wingrad.check.results import Results

_REDRAW_SECONDS = 0.2
_MOST_LINES = 24  # of a graph that could not be shrunk
_MOST_REMARKS = 3
_LONGEST_REMARK = 160
_STYLES = {"pass": "bold green", "fail": "bold red", "open": "bold yellow"}


@contextmanager
def progress() -> Iterator[Callable[[Results], None]]:
    """Redrawn between cases, as a thread for that would compete with what is timed."""
    from rich.live import Live

    from wingrad.check.verdict import Status

    start = drawn = monotonic()

    def on_case(results: Results) -> None:
        nonlocal drawn
        if monotonic() > drawn + _REDRAW_SECONDS:
            drawn, totals = monotonic(), results.totals
            cases = totals.total() - totals[Status.SKIPPED]
            line = f"{drawn - start:.0f} s, {cases:,} cases, findings: {len(results.findings)}"
            live.update(line, refresh=True)

    screen = console(stderr=True)
    screen.quiet = not screen.is_terminal
    with Live("starting", console=screen, auto_refresh=False, transient=True) as live:
        yield on_case


def print_report(report: Mapping[str, Any]) -> None:
    from wingrad.check.reports.timings import timing_rows

    for finding in report["findings"]:
        _print_finding(finding)
    levels = report["levels"].items()
    print_table([{"level": name, **{k: f"{n:,}" for k, n in x.items()}} for name, x in levels])
    print_table(timing_rows(report))
    for status in ("unsupported", "disputed"):
        for remark in report[status][:_MOST_REMARKS]:
            say(f"{status} ({remark['cases']}): {remark['message'][:_LONGEST_REMARK]}", "dim")
        if len(report[status]) > _MOST_REMARKS:
            say(f"{status} in {len(report[status]) - _MOST_REMARKS} more ways: see --html", "dim")
    for note in report["notes"]:
        say(f"note: {note}", "yellow")
    count, skipped = len(report["findings"]), report["totals"]["skipped"]
    cases = sum(report["totals"].values()) - skipped
    say(
        f"{report['backend']}: {'no verdict; ' * (report['verdict'] == 'open')}"
        f"{count or 'no'} finding{'s' * (count != 1)} in {cases:,} "
        f"case{'s' * (cases != 1)} of {len(report['operators'])} operators"
        f"{f', {skipped:,} skipped' * (skipped > 0)}; seed {report['seed']}, "
        f"{report['seconds']:.1f} s{', interrupted' * report['interrupted']}",
        _STYLES[report["verdict"]],
    )


def _print_finding(finding: Mapping[str, Any]) -> None:
    say(f"{finding['number']}. {finding['title']}", "bold red")
    say(f"   {finding['message']}")
    if node := finding["first_diverging_node"]:
        say(f"   The first node that diverges is {node}.", "bold")
    graph = finding["graph"]
    for line in graph if len(graph) <= _MOST_LINES else ["...", *graph[-_MOST_LINES:]]:
        say(f"     {line}")
    say(f"   {finding['history']}", "dim")
    if finding["reproducer"]:
        say(f"   Reproducer: {finding['reproducer']}", "dim")
    say("")
