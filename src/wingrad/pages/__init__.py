"""What Wingrad's HTML pages share. Each is one file, which loads nothing and runs no script."""

from __future__ import annotations

import re
from typing import Any

from wingrad import extras
from wingrad.text import printable

# All but the joiners and spaces that Persian, French, Chinese and emoji are written with.
_MAY_HIDE = re.compile("[^\xa0\u200c\u200d\u202f\u3000]+")


def pattern(title: str) -> bytes:
    """For a `FileKind`: a page whose title begins so."""
    return rb'<!doctype html>.{,300}<meta name="wingrad\.format".{,300}<title>' + title.encode()


def require(extra: str, purpose: str) -> Any:
    return extras.require("jinja2", extra, purpose)


def render(package: str, extra: str, purpose: str, /, **fields: Any) -> str:
    """The package's `page.html`, which extends `base.html`. Every field is shown as text."""
    jinja2 = require(extra, purpose)
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(x, ".") for x in (package, __name__)]),
        autoescape=True,
        finalize=_legible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return str(templates.get_template("page.html").render(fields))


def _legible(value: object) -> object:
    """Control characters become escapes. What a macro has rendered is markup already."""
    if isinstance(value, str) and not hasattr(value, "__html__") and not value.isprintable():
        return _MAY_HIDE.sub(lambda match: printable(match[0]), value)
    return value
