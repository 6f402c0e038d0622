"""One picture of a run: a curve for the loss and for each metric, and the confusion matrix."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wingrad import extras
from wingrad.core.op import Array
from wingrad.errors import ArgumentError
from wingrad.figures import save_figure

_MOST_NAMED_CLASSES = 40
_MOST_COUNTED_CLASSES = 20
_LONGEST_NAME = 20


def plot(
    path: str | os.PathLike[str],
    history: Mapping[str, Sequence[float]],
    confusion: Array | None,
    class_names: Sequence[str] | None,
) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"cannot plot into {path}: its name must end in .png, .svg or .pdf")
    metrics = [name for name in history if not name.startswith("val_")]
    widths = [4.0] * len(metrics) + [5.5] * (confusion is not None)
    if not widths:
        raise ArgumentError("there is nothing to plot before fit(), unless you give data")
    library = extras.require("matplotlib.figure", "train", "plotting")
    figure = library.Figure((sum(widths), 4.6), dpi=130, layout="constrained")
    panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    for panel, name in zip(panels, metrics, strict=False):
        _curves(panel, name, history)
    if confusion is not None:
        _matrix(panels[-1], confusion, class_names)
    save_figure(figure, path)


def _curves(panel: Any, name: str, history: Mapping[str, Sequence[float]]) -> None:
    for label, key in (("training", name), ("validation", f"val_{name}")):
        if values := history.get(key):
            panel.plot(range(1, len(values) + 1), values, marker=".", label=label)
    panel.set_title(name, parse_math=False)
    panel.set_xlabel("epoch")
    panel.locator_params("x", integer=True, min_n_ticks=1)
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)


def _matrix(panel: Any, counts: Array, class_names: Sequence[str] | None) -> None:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    panel.set(title="confusion matrix", xlabel="predicted class", ylabel="true class")
    classes = range(len(counts))
    if len(counts) <= _MOST_NAMED_CLASSES:
        names = _drawable(class_names) if class_names else list(map(str, classes))
        style = {"parse_math": False, "fontsize": min(9, 240 / len(counts))}
        panel.set_xticks(classes, names, rotation=45, ha="right", rotation_mode="anchor", **style)
        panel.set_yticks(classes, names, **style)
    if len(counts) <= _MOST_COUNTED_CLASSES:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            size = min(9, 110 / len(counts))
            panel.text(
                column, row, counts[row, column], ha="center", va="center", color=colour, size=size
            )


def _drawable(names: Sequence[str]) -> list[str]:
    """A name that the font cannot write would be a row of boxes, so its number stands for it."""
    fonts = extras.require("matplotlib.font_manager", "train", "plotting")
    glyphs = fonts.get_font(fonts.findfont(fonts.FontProperties())).get_charmap()
    short = [
        n if len(n) <= _LONGEST_NAME else f"{n[: _LONGEST_NAME - 1]}…" for n in map(str, names)
    ]
    return [
        name if all(ord(letter) in glyphs for letter in name) else f"class {number}"
        for number, name in enumerate(short)
    ]
