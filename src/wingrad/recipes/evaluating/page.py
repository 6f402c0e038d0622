"""An evaluation as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

import os
from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING

from wingrad import pages
from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.data import read_image
from wingrad.errors import FileError
from wingrad.recipes.evaluating import charts, findings
from wingrad.recipes.evaluating.evaluation import Evaluation, Mistake
from wingrad.recipes.evaluating.history import History

if TYPE_CHECKING:
    from PIL.Image import Image

FORMAT_VERSION = 1
PAGE = FileKind.matching("a report of an evaluation", pages.pattern("wingrad eval: "))
_NEEDS = "train", "the report's page"
_THUMBNAIL = 320


def require_page(path: str | os.PathLike[str]) -> None:
    """Before the work, so that it is not lost."""
    require_writable(path, PAGE)
    pages.require(*_NEEDS)


def write_page(
    path: str | os.PathLike[str], evaluation: Evaluation, history: History | None = None
) -> None:
    from PIL.Image import fromarray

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
        heat_map=None if is_whole else _embedded(fromarray(charts.heat_map(evaluation)), "png"),
        mistakes=[(each, _pictures(evaluation, each)) for each in evaluation.mistakes],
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
    return [_embedded(photo, "jpeg")]


def _embedded(picture: Image, kind: str) -> str:
    picture.info.clear()  # a photo's comment is not for others to see
    picture.save(file := BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
