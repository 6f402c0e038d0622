"""The page's plots. Each is an SVG file's bytes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from wingrad import extras
from wingrad.check.verdict import Status

COLOURS = {
    Status.PASS: "#2f8f5b",
    Status.FAIL: "#cf3f3f",
    Status.UNSUPPORTED: "#9aa3ad",
    Status.DISPUTED: "#dd9a1f",
    Status.SKIPPED: "#7d64b8",
}
_BLUE = "#3b6fb6"

_Report = Mapping[str, Any]


def plots(report: _Report) -> Iterator[tuple[str, bytes]]:
    """Those for which the run has data, each after its caption."""
    for key, draw, caption in (
        ("relations", _relations, "Verdicts, by the way in which a case was run"),
        ("errors_in_ulps", _errors, "Error of the float32 cases that passed"),
        ("performance", _latencies, "Latency, by percentile"),
    ):
        if report[key]:
            yield caption, _drawn(draw, report[key])


def _drawn(draw: Callable[[Any, Any], None], data: Any) -> bytes:
    library = extras.require("matplotlib.figure", "check", "the test lab's page")
    figure, file = library.Figure((4.6, 3), layout="constrained"), io.BytesIO()
    panel = figure.subplots()
    panel.spines[["top", "right"]].set_visible(False)
    draw(panel, data)
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def _relations(panel: Any, relations: _Report) -> None:
    names, left = [name.replace("_", " ") for name in relations], np.zeros(len(relations))
    for status, colour in COLOURS.items():
        counts = [each[status] for each in relations.values()]
        if any(counts):
            panel.barh(names, counts, left=left, color=colour, label=status)
        left = left + counts
    panel.invert_yaxis()
    panel.set_xlabel("runs")
    panel.locator_params("x", integer=True)
    panel.figure.legend(loc="outside upper right", ncols=4, frameon=False, fontsize=8)


def _errors(panel: Any, bins: list[_Report]) -> None:
    panel.bar(range(len(bins)), [each["cases"] for each in bins], color=_BLUE, log=True)
    ticks = range(0, len(bins), len(bins) // 9 + 1)
    panel.set_xticks(ticks, [f"$2^{{{power}}}$" for power in ticks])
    panel.set(xlabel="up to so many units in the last place", ylabel="cases")
    panel.set_ylim(bottom=0.5)


def _latencies(panel: Any, timings: list[_Report]) -> None:
    for each in timings:
        panel.plot(range(101), each["quantiles_ms"], label=each["name"])
    panel.set(xlabel="percentile", ylabel="ms", yscale="log", xlim=(0, 100))
    panel.grid(alpha=0.3)
    panel.legend(frameon=False, fontsize=8)
