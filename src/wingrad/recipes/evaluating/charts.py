"""The geometry of the page's curves and confusion matrix, which take its colours, light or dark."""

from __future__ import annotations

from math import ceil, floor, isfinite, log10
from typing import NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.recipes.evaluating.evaluation import Evaluation
from wingrad.recipes.evaluating.findings import percent, title
from wingrad.recipes.evaluating.history import History

LEFT, RIGHT, TOP, BOTTOM = 46, 328, 18, 170  # of the plot, in a picture of 340x210
_MOST_IN_GRID = 20
_MOST_PIXELS = 500


class Chart(NamedTuple):
    title: str
    lines: dict[str, list[tuple[float, float]]]  # "training" and "validation"
    columns: list[tuple[float, str]]  # the place and the label of each tick
    rows: list[tuple[float, str]]
    kept: float


class Cell(NamedTuple):
    text: str
    share: float  # of its row's class
    is_right: bool


def charts(history: History) -> list[Chart]:
    metrics = dict.fromkeys(name.removeprefix("val_") for name in history.curves)
    return list(filter(None, (_chart(history, metric) for metric in metrics)))


def _chart(history: History, metric: str) -> Chart | None:
    lines = {
        line: [(at, y) for at, y in enumerate(history.curves.get(key, ()), 1) if isfinite(y)]
        for line, key in (("training", metric), ("validation", f"val_{metric}"))
    }
    if not (points := [point for line in lines.values() for point in line]):
        return None
    epochs, values = zip(*points, strict=True)
    last, low, high = max(*epochs, history.kept_epoch), min(values), max(values)
    is_share = metric != "loss" and 0 <= low <= high <= 1
    if is_share:
        low = max(0, min(low, high - 0.04))
    step = _round_step((high - low) / 4 or abs(high) or 1)
    first = floor(low / step)
    ticks = [at * step for at in range(first, max(ceil(high / step - 1e-9), first + 1) + 1)]

    def x(epoch: int) -> float:
        return round(
            LEFT + 8 + (RIGHT - LEFT - 16) * ((epoch - 1) / (last - 1) if last > 1 else 0.5), 1
        )

    def y(value: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    every = int(_round_step(max(1, last / 8)))
    return Chart(
        title(metric),
        {name: [(x(at), y(value)) for at, value in line] for name, line in lines.items() if line},
        [(x(epoch), str(epoch)) for epoch in range(every, last + 1, every)],
        [(y(tick), f"{100 * tick:.4g}%" if is_share else f"{tick:.4g}") for tick in ticks],
        x(history.kept_epoch),
    )


def _round_step(least: float) -> float:
    power = 10.0 ** floor(log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def grid_classes(evaluation: Evaluation) -> list[int]:
    """All that are involved or, of more than a grid can name, those of the most confused pairs."""
    if len(involved := evaluation.involved()) <= _MOST_IN_GRID:
        return involved
    chosen: dict[int, None] = {}
    for true, predicted, _ in evaluation.confused():
        if len(chosen.keys() | {true, predicted}) > _MOST_IN_GRID:
            break
        chosen |= {true: None, predicted: None}
    return list(chosen)


def grid(evaluation: Evaluation, labels: list[int]) -> dict[int, list[Cell]]:
    """The rows of those classes that have samples. Pixels are too many to count, so get shares."""
    rows = {}
    for true, counts in zip(labels, evaluation.confusion_among(labels).tolist(), strict=True):
        if support := evaluation.classes[true].support:
            rows[true] = [
                Cell(
                    percent(count / support) if evaluation.kind == "masks" else f"{count:,}",
                    count / support,
                    predicted == true,
                )
                for predicted, count in zip(labels, counts, strict=True)
            ]
    return rows


def heat_map(evaluation: Evaluation) -> Array:
    """The whole matrix as RGBA pixels. Where classes share one, it shows the largest share."""
    involved = evaluation.involved()
    side = min(len(involved), _MOST_PIXELS)
    places = {label: at * side // len(involved) for at, label in enumerate(involved)}
    pixels = np.zeros((side, side, 4), np.uint8)
    for (true, predicted), count in evaluation.pairs.items():
        opacity = round(70 + 185 * (count / evaluation.classes[true].support) ** 0.5)
        if opacity > (pixel := pixels[places[true], places[predicted]])[3]:
            pixel[:] = (47, 111, 208, opacity) if true == predicted else (224, 82, 48, opacity)
    return pixels
