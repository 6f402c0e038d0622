"""A picture of each layer's error."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wingrad import extras
from wingrad.atomic import require_writable
from wingrad.errors import ArgumentError
from wingrad.figures import PICTURE, save_figure
from wingrad.quantization.search import LayerReport
from wingrad.text import printable

_MOST_NAMED = 120
_LONGEST_NAME = 48


def require_plottable(path: str | os.PathLike[str]) -> Any:
    """Refuse what `plot` would, and return matplotlib's `Figure`."""
    if Path(path).suffix.lower() not in (".png", ".svg"):
        raise ArgumentError(f"cannot plot into {path}: its name must end in .png or .svg")
    require_writable(path, PICTURE)
    return extras.require("matplotlib.figure", "train", "plotting the errors").Figure


def plot(path: str | os.PathLike[str], layers: Sequence[LayerReport], title: str) -> None:
    height = 1.6 + 0.16 * min(len(layers), _MOST_NAMED)
    figure = require_plottable(path)((9, height), dpi=130, layout="constrained")
    panel = figure.subplots()
    for is_float, colour, label in ((False, "#0072b2", "int8"), (True, "#e69f00", "kept in float")):
        if rows := {at: 100 * x.error for at, x in enumerate(layers) if x.is_float == is_float}:
            panel.barh(list(rows), list(rows.values()), color=colour, label=label)
    worst = sorted(range(len(layers)), key=lambda at: -layers[at].error)
    named = sorted(worst if len(layers) <= _MOST_NAMED else worst[:10])
    names = [printable(layers[at].name[-_LONGEST_NAME:]) for at in named]
    panel.set_yticks(named, names, fontsize=7, parse_math=False)
    panel.set_ylim(len(layers) - 0.4, -0.6)
    panel.set_xlabel("error that the layer adds to the output in int8, in % of the output")
    panel.set_title(printable(title), parse_math=False, fontsize=10)
    figure.legend(loc="outside lower center", ncols=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a box stands for a letter that the font lacks
        save_figure(figure, path)
