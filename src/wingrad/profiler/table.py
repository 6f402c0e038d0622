"""A report as text."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.graph.showing.listing import size_text
from wingrad.profiler.ranking import Report, Row
from wingrad.profiler.roofline import Roofline
from wingrad.text import printable

_LONGEST_NAME = 36
_LONGEST_IN_TABLE = 64
_NUMBERS = ("calls", "ms", "lost", "of roof", "MFLOP", "executed", "MB")


def table(report: Report, row_limit: int) -> str:
    """With a negative limit, all rows."""
    if not report.rows:
        return "no op ran in this profile"
    lines = [summary(report), _outside_native(report), *map(_roofline, report.rooflines)]
    for title, rows in (("kind", report.by_kind()), ("op", report.rows)):
        shown = rows if row_limit < 0 else rows[:row_limit]
        lines += ["", *_aligned(title, shown)]
        if rest := rows[len(shown) :]:
            seconds, lost = sum(row.seconds for row in rest), sum(row.lost_seconds for row in rest)
            lines.append(f"{len(rest)} more take {1e3 * seconds:.2f} ms, and lose {1e3 * lost:.2f}")
    return "\n".join(lines)


def summary(report: Report) -> str:
    steps = f" a step (median of {report.steps})" if report.steps > 1 else ""
    roof = sum(row.seconds - row.lost_seconds for row in report.rows)
    return (
        f"{1e3 * report.seconds:.2f} ms{steps}, {1e3 * report.outside_seconds:.2f} of them "
        f"outside ops; the roofline allows {1e3 * roof:.2f}"
    )


def _outside_native(report: Report) -> str:
    return (
        f"outside native kernels: {report.outside_native:.1%} ({1e3 * report.outside_seconds:.2f} "
        f"ms in Python between ops, {1e3 * report.numpy_seconds:.2f} in ops that run in Python)"
    )


def label(row: Row, longest: int = _LONGEST_NAME) -> str:
    """A row's name, as one short line. Its end tells the most."""
    name = printable(row.name)
    name = name if len(name) <= longest else f"...{name[3 - longest :]}"
    return f"{name} x {row.repeats}" if row.repeats > 1 else name


def _roofline(roofline: Roofline) -> str:
    threads = f", {roofline.threads} thread{'s' * (roofline.threads > 1)}"
    (small, fast), *_, (large, slow) = roofline.bandwidths.items()
    return (
        f"{roofline.device}{threads * (roofline.device == 'cpu')}: "
        f"{roofline.peak_flops / 1e9:.0f} GFLOP/s; {fast / 1e9:.0f} GB/s for {size_text(small)} "
        f"to {slow / 1e9:.0f} for {size_text(large)}; {1e6 * roofline.overhead:.1f} us an op"
    )


def _aligned(title: str, rows: Sequence[Row]) -> list[str]:
    heads = (title, "algorithm", *_NUMBERS, "bound", "output" * (title == "op"))
    cells = [heads, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if head in _NUMBERS else cell.ljust(width)
            for cell, head, width in zip(line, heads, widths, strict=True)
        ).rstrip()
        for line in cells
    ]


def _cells(row: Row) -> tuple[str, ...]:
    return (
        label(row, _LONGEST_IN_TABLE),
        row.algorithm,
        f"{round(row.calls, 2):g}",
        f"{1e3 * row.seconds:.2f}",
        f"{1e3 * row.lost_seconds:.2f}",
        f"{row.roof_seconds / row.seconds:.0%}" if row.seconds > 0 else "",
        f"{row.flops / 1e6:.1f}",
        f"{row.executed_flops / 1e6:.1f}",
        f"{row.bytes / 1e6:.2f}",
        row.bound,
        row.output.removeprefix("float32"),
    )
