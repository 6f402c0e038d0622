"""The table of timings, which the terminal and the page share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def timing_rows(report: Mapping[str, Any]) -> list[dict[str, str]]:
    """Each row's cells by their headings."""
    rows = list(map(_row, report["performance"]))
    headings = dict.fromkeys(heading for row in rows for heading in row)
    return [{heading: row.get(heading, "") for heading in headings} for row in rows]


def _row(timing: Mapping[str, Any]) -> dict[str, str]:
    return {
        "timed": timing["name"],
        "samples": f"{timing['samples']:,}",
        **{name: _milliseconds(value) for name, value in timing["latency_ms"].items()},
        "items/s": f"{timing['items_per_second']:,.1f}",
        "first call": _milliseconds(timing["first_call_ms"]),
        "peak memory": f"{timing['peak_bytes'] >> 20:,} MiB",
        **{
            f"{each['measure']} over baseline": f"{each['ratio']:.2f}x (noise {each['noise']:.2f}x)"
            for each in timing["changes"]
        },
    }


def _milliseconds(value: float | None) -> str:
    return "too few" if value is None else f"{value:.{3 if value < 10 else 1}f} ms"
