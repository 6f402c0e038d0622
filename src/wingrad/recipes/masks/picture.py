"""predictions.png: some photos, with their true and their predicted masks over them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from wingrad import extras
from wingrad.data import read_image
from wingrad.data.masks.coding import VOID
from wingrad.data.masks.drawing import colour_of, fitted, overlay
from wingrad.data.masks.folder import Masks
from wingrad.errors import WingradError
from wingrad.figures import save_figure
from wingrad.models.predicting import Predictor
from wingrad.text import printable

_PHOTOS, _SIDE, _INCHES = 6, 320, 2.2
_LONGEST_NAME, _LEGEND_COLUMNS = 24, 6


def varied(contents: Sequence[Collection[int]]) -> list[int]:
    """A few of these masks that show many classes, chosen without a look at the predictions."""
    chosen, shown = list[int](), Counter[int]()
    for _ in range(min(_PHOTOS, len(contents))):
        rest = (index for index in range(len(contents)) if index not in chosen)
        chosen.append(max(rest, key=lambda index: sum(0.5 ** shown[x] for x in contents[index])))
        shown.update(iter(contents[chosen[-1]]))
    return chosen


def draw_predictions(path: Path, predictor: Predictor, masks: Masks, title: str) -> None:
    figures = extras.require("matplotlib.figure", "train", "drawing the predictions")
    patches = extras.require("matplotlib.patches", "train", "drawing the predictions")
    columns, labels = [], set[int]()
    for name, true, predicted in zip(
        masks.photos, masks, predictor.stream(masks.photos), strict=True
    ):
        if isinstance(predicted, WingradError):
            raise predicted
        photo = read_image(name)
        photo = photo.resize(fitted(photo.size, _SIDE))
        columns.append([photo, *(overlay(photo, each, _SIDE) for each in (true, predicted))])
        labels.update(np.unique(true).tolist(), np.unique(predicted).tolist())

    aspect = min(max(median(photo.height / photo.width for photo, *_ in columns), 0.4), 1.5)
    legend_rows = -(-len(labels) // _LEGEND_COLUMNS)
    size = _INCHES * max(len(columns), 4), 3 * _INCHES * aspect + 0.6 + 0.25 * legend_rows
    figure = figures.Figure(size, dpi=130, layout="compressed")
    figure.suptitle(title)
    panels = figure.subplots(3, len(columns), squeeze=False)
    for column, name, pictures in zip(panels.T, masks.photos, columns, strict=True):
        column[0].set_title(_short(Path(name).name), fontsize=9, parse_math=False)
        for panel, picture in zip(column, pictures, strict=True):
            panel.imshow(picture)
            panel.set(xticks=[], yticks=[], frame_on=False)
    for panel, heading in zip(panels[:, 0], ("photo", "true", "predicted"), strict=True):
        panel.set_ylabel(heading)

    order = sorted(labels, key=lambda label: (label == VOID, label))
    colours = (np.divide(colour_of(label) or (96, 96, 96), 255) for label in order)
    legend = figure.legend(
        [patches.Patch(facecolor=colour, edgecolor="black") for colour in colours],
        ["-"] * len(order),  # a name that starts with "_" would be left out
        loc="outside lower center",
        ncols=_LEGEND_COLUMNS,
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), order, strict=True):
        text.set(
            text="void" if label == VOID else _short(predictor.class_names[label]), parse_math=False
        )
    save_figure(figure, path)


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
