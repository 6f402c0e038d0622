"""A report as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from wingrad import pages
from wingrad.atomic import FileKind, atomic_write
from wingrad.check.reports.plots import COLOURS, plots
from wingrad.check.reports.timings import timing_rows

PAGE = FileKind.matching("a page that `wingrad check` wrote", pages.pattern("wingrad check: "))


def write_page(path: str, report: Mapping[str, Any]) -> None:
    drawn = {
        "colours": COLOURS,
        "plots": [(caption, b64encode(svg).decode()) for caption, svg in plots(report)],
        "timings": timing_rows(report),
    }
    text = pages.render(__package__, "check", "the test lab's page", **{**report, **drawn})
    with atomic_write(path, PAGE) as temporary:
        temporary.write_text(text, encoding="utf-8")
