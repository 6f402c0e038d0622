"""A report as a picture: the ops under the roofline, and beside it those that lose the most."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from math import dist
from pathlib import Path
from typing import Any

import numpy as np

from wingrad import extras
from wingrad.atomic import require_writable
from wingrad.errors import ArgumentError
from wingrad.figures import PICTURE, save_figure
from wingrad.profiler.ranking import Report, Row
from wingrad.profiler.roofline import Roofline
from wingrad.profiler.table import label, summary

_RANKED = 12
_APART = 0.16  # on the logarithmic axes, for two numbers to be legible
_COLOURS = {"compute": "#0072b2", "memory": "#e69f00", "overhead": "#cc79a7"}


def require_plottable(path: str | os.PathLike[str]) -> Any:
    """Refuse what `plot` would, and return matplotlib's `Figure`."""
    if Path(path).suffix.lower() not in (".png", ".svg"):
        raise ArgumentError(f"cannot plot into {path}: its name must end in .png or .svg")
    require_writable(path, PICTURE)
    return extras.require("matplotlib.figure", "check", "plotting a profile").Figure


def plot(path: str | os.PathLike[str], report: Report) -> None:
    figure = require_plottable(path)((13, 5.5), dpi=130, layout="constrained")
    if not report.rows:
        raise ArgumentError("there is nothing to plot, as no op ran in this profile")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    figure.suptitle(summary(report))
    _roofline(left, report.rooflines[-1], report.rows)
    _ranking(right, report.rows[:_RANKED])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a box stands for a letter that the font lacks
        save_figure(figure, path)


def _roofline(panel: Any, roofline: Roofline, rows: Sequence[Row]) -> None:
    placed = {
        rank: row
        for rank, row in enumerate(rows, 1)
        if row.device == roofline.device and row.flops and row.bytes and row.seconds > 0
    }
    intensity, executed, nominal, seconds = np.reshape(
        [
            (
                r.executed_flops / r.bytes,
                r.executed_flops / r.seconds,
                r.flops / r.seconds,
                r.seconds,
            )
            for r in placed.values()
        ],
        (-1, 4),
    ).T / np.array([[1], [1e9], [1e9], [1]])
    peak, rates = roofline.peak_flops / 1e9, list(roofline.bandwidths.values())
    x = np.geomspace(intensity.min(initial=0.2) / 2, intensity.max(initial=50) * 2, 400)
    for name, rate, style in (("cache", rates[0], "-"), ("memory", rates[-1], "--")):
        roof = np.minimum(x * rate / 1e9, peak)
        panel.plot(x, roof, style, color="black", lw=1, label=f"{name}, {rate / 1e9:.0f} GB/s")
    areas = 6 + 260 * seconds / seconds.max(initial=1e-12)
    for bound, colour in _COLOURS.items():
        if any(own := [row.bound == bound for row in placed.values()]):
            style_of = {"c": colour, "alpha": 0.6, "lw": 0, "label": f"bound by {bound}"}
            panel.scatter(intensity[own], executed[own], areas[own], **style_of)
    if (saves := nominal > executed).any():
        panel.vlines(intensity[saves], executed[saves], nominal[saves], color="grey", lw=0.4)
        panel.scatter(
            intensity[saves], nominal[saves], c="grey", marker="_", label="Winograd, nominal"
        )
    numbered: list[Any] = []
    for rank, *point in zip(placed, intensity, executed, strict=True):
        if rank <= _RANKED and all(dist(np.log(point), other) > _APART for other in numbered):
            panel.text(*point, rank, ha="center", va="center", size=7)
            numbered.append(np.log(point))
    # Ops on a few numbers would stretch the axis over many empty decades.
    lowest = executed[seconds >= 0.02 * seconds.max(initial=0)].min(initial=x[0] * rates[-1] / 1e9)
    panel.set(xscale="log", yscale="log", xlabel="executed FLOPs a byte", ylabel="GFLOP/s")
    panel.set(xlim=x[[0, -1]], ylim=(lowest / 2, 1.5 * nominal.max(initial=peak)))
    panel.set_title(f"{roofline.device}: {peak:.0f} GFLOP/s at most; a dot's area is its time")
    panel.grid(alpha=0.3)
    for handle in panel.legend(frameon=False, loc="lower right").legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set_sizes([40])


def _ranking(panel: Any, rows: Sequence[Row]) -> None:
    places = range(len(rows))
    lost = np.array([1e3 * row.lost_seconds for row in rows])
    needed = np.array([1e3 * row.seconds for row in rows]) - lost
    panel.barh(places, lost, color=[_COLOURS[row.bound] for row in rows])
    panel.barh(places, needed, left=lost, color="lightgrey")
    names = [f"{label(r)}  {r.algorithm}  {rank}" for rank, r in enumerate(rows, 1)]
    panel.set_yticks(places, names, parse_math=False, size=8)
    panel.invert_yaxis()
    panel.set(xlabel="ms", title="time lost, and in grey the time needed")
