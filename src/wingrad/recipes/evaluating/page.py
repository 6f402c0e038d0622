"""An evaluation as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

import os
from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL import Image

from wingrad import pages
from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.data import read_image
from wingrad.data.masks.coding import VOID
from wingrad.data.masks.drawing import Colour, colour_of, overlay
from wingrad.errors import FileError
from wingrad.recipes.evaluating import charts, findings
from wingrad.recipes.evaluating.evaluation import Evaluation, Mistake
from wingrad.recipes.evaluating.history import History

FORMAT_VERSION = 1
PAGE = FileKind.matching("a report of an evaluation", pages.pattern("wingrad eval: "))
_NEEDS = "train", "the report's page"
_THUMBNAIL = 320
_WRONG = (255, 45, 45)
_MOST_IN_LEGEND = 12


def require_page(path: str | os.PathLike[str]) -> None:
    """Before the work, so that it is not lost."""
    require_writable(path, PAGE)
    pages.require(*_NEEDS)


def write_page(
    path: str | os.PathLike[str], evaluation: Evaluation, history: History | None = None
) -> None:
    labels = charts.grid_classes(evaluation)
    is_whole = labels == evaluation.involved()
    text = pages.render(
        __package__,
        *_NEEDS,
        format=FORMAT_VERSION,
        evaluation=evaluation,
        words=findings,
        plot=charts,
        history=history,
        labels=labels,
        heat_map=None
        if is_whole
        else _embedded(Image.fromarray(charts.heat_map(evaluation)), "png"),
        mistakes=[
            (each, _pictures(evaluation, each), _legend(each)) for each in evaluation.mistakes
        ],
    )
    with atomic_write(path, PAGE) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _pictures(evaluation: Evaluation, mistake: Mistake) -> list[str]:
    if evaluation.kind == "texts":
        return []
    try:
        photo = read_image(mistake.input)
    except FileError:  # it has gone since it was judged
        return []
    photo.thumbnail((_THUMBNAIL, _THUMBNAIL))
    views = [photo]
    if mistake.masks is not None:
        true, predicted = mistake.masks
        is_wrong = (true != predicted) & (true != VOID)
        views += [overlay(photo, mask, _THUMBNAIL) for mask in mistake.masks]
        views.append(overlay(photo, np.zeros_like(true), _THUMBNAIL))
        views[-1].paste(_WRONG, mask=Image.fromarray(is_wrong).resize(views[-1].size))
    return [_embedded(view, "jpeg") for view in views]


def _legend(mistake: Mistake) -> dict[int, Colour | None]:
    """Of the classes in its masks, the largest first."""
    if mistake.masks is None:
        return {}
    labels, pixels = np.unique(np.stack(mistake.masks), return_counts=True)
    return {at: colour_of(at) for at in labels[np.argsort(-pixels)][:_MOST_IN_LEGEND].tolist()}


def _embedded(picture: Image.Image, kind: str) -> str:
    picture.info.clear()  # a photo's comment is not for others to see
    picture.save(file := BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
