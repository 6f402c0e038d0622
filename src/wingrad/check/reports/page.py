"""A report as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from wingrad import extras
from wingrad.atomic import FileKind, atomic_write
from wingrad.check.reports.plots import COLOURS, plots
from wingrad.check.reports.timings import timing_rows
from wingrad.text import printable

PAGE = FileKind.matching(
    "a page that `wingrad check` wrote",
    rb'<!doctype html>.{0,200}<meta name="wingrad\.format".{0,200}<title>wingrad check: ',
)


def write_page(path: str, report: Mapping[str, Any]) -> None:
    jinja2 = extras.require("jinja2", "check", "the test lab's page")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = templates.get_template("page.html").render(
        report,
        colours=COLOURS,
        plots=[(caption, b64encode(svg).decode()) for caption, svg in plots(report)],
        timings=timing_rows(report),
    )
    with atomic_write(path, PAGE) as temporary:
        temporary.write_text(text, encoding="utf-8")
