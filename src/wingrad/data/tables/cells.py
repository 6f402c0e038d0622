"""The values of a typed table, spelt as they would stand in a CSV file."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from math import isnan

_HALF_A_PAIR = re.compile("[\ud800-\udfff]")  # what is left of an emoji that was cut in two


class Nested(str):
    """A list, an object or binary data. It can be carried along, but is no text and no label."""


class Absent(str):
    """The empty cell of a record that lacks the key, which is more suspect than a null."""


def spelt(value: object) -> str:
    """1 and 1.0 are both "1", as one null turns a column of whole numbers into floats."""
    match value:
        case str():
            return value if value.isascii() else _HALF_A_PAIR.sub("\ufffd", value)
        case None:
            return ""
        case float() if isnan(value):
            return ""
        case float():
            return repr(value + 0.0).removesuffix(".0")  # the sum turns -0.0 into 0.0
        case Decimal():
            whole, _, fraction = f"{value:f}".partition(".")
            return f"{whole}.{fraction.rstrip('0')}".rstrip(".")
        case datetime() if value.time() == time() and not value.utcoffset():
            return str(value.date())
        case bytes():
            with suppress(UnicodeDecodeError):  # some writers do not mark a column as text
                return value.decode()
            return Nested(_summary(value))
        case list() | dict():
            return Nested(spelt(json.dumps(value, ensure_ascii=False, default=_summary)))
    return str(value)


def _summary(value: object) -> str:
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else str(value)
