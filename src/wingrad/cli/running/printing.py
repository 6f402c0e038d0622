"""Answers on the screen, as text or as JSON. Each is printed when it comes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from wingrad.cli.common import console
from wingrad.cli.running.files import Add, Answered
from wingrad.core.op import Array
from wingrad.errors import WingradError
from wingrad.models.classifier import likeliest
from wingrad.models.predicting import Predictor
from wingrad.models.predicting.masks import shares
from wingrad.models.predicting.network import Outputs
from wingrad.text import printable

# In JSON, the key of the list and that of each sample.
_KEYS = {"photos": ("photos", "file"), "texts": ("sentences", "text")}


@contextmanager
def as_text(predictor: Predictor, top: int) -> Iterator[Add]:
    out = console()

    def add(each: Answered) -> None:
        row, answer, outputs = each
        if outputs is None or isinstance(answer, WingradError):
            return
        if predictor.gives == "classes":
            best = likeliest(answer, predictor.class_names, top)
            lines = [f"{share:6.1%}  {printable(name)}" for _, name, share in best]
        elif predictor.gives == "scores":
            scores = zip(answer.tolist(), predictor.class_names, strict=True)
            lines = [f"{score:8.4f}  {printable(name)} (raw)" for score, name in scores]
        elif predictor.gives == "masks":
            found = shares(answer, predictor.class_names).items()
            lines = [f"{share:7.2%}  {printable(name)}" for name, share in found if share]
        else:
            lines = lines_of(outputs if predictor.gives == "arrays" else {"embedding": answer})
        out.print(printable(row.given), style="bold")
        out.print("\n".join(f"  {line}" for line in lines))

    yield add


@contextmanager
def as_json(predictor: Predictor, top: int, **fields: object) -> Iterator[Add]:
    """One object, with a line for each sample."""
    plural, singular = _KEYS[predictor.takes]
    start, _, end = json.dumps({"format": 1, **fields, plural: [0]}, indent=2).rpartition("0")
    held = ""  # until it is known whether a comma follows, so that only whole lines are printed

    def add(each: Answered) -> None:
        nonlocal held
        entry = {singular: each.row.given, **_entry(predictor, each, top)}
        if held:
            print(f"{held},")
        held = ("    " if held else start) + json.dumps(entry, allow_nan=False)

    yield add
    print(held + end)


def _entry(predictor: Predictor, each: Answered, top: int) -> dict[str, object]:
    _, answer, outputs = each
    if outputs is None or isinstance(answer, WingradError):
        return {"error": str(answer)}
    if predictor.gives == "classes":
        return {"predictions": [p._asdict() for p in likeliest(answer, predictor.class_names, top)]}
    if predictor.gives == "scores":
        scores = zip(predictor.class_names, answer.tolist(), strict=True)
        return {"scores": [{"name": name, "score": score} for name, score in scores]}
    if predictor.gives == "masks":
        return {"shares": shares(answer, predictor.class_names)}
    if predictor.gives == "features":
        return {"embedding": answer.tolist()}
    return {"outputs": described(outputs)}


def described(outputs: Outputs) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        for name, array in outputs.items()
    ]


def lines_of(outputs: Outputs) -> list[str]:
    return [f"{printable(name)}: {x.dtype}{x.shape} {_brief(x)}" for name, x in outputs.items()]


def _brief(array: Array) -> str:
    return np.array2string(array.ravel(), 200, 4, threshold=10)


@contextmanager
def progress_bar(total: int, is_wanted: bool) -> Iterator[Callable[[], None]]:
    """What it gives counts one sample. It shows only on a terminal."""
    from rich import progress

    screen = console(stderr=True)
    if not (is_wanted and screen.is_terminal and total > 1):
        yield lambda: None
        return
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *columns, console=screen, transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)
