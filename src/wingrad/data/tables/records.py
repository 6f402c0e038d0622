"""JSON Lines, and a JSON array of the same objects."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from wingrad.data.labels import listing
from wingrad.data.tables.cells import Absent, spelt
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.source import Row, Source
from wingrad.errors import FileError

_MOST_KEYS = 16_384  # as many columns as a spreadsheet has
_ABSENT = Absent()
_FORM = 'write an object such as {"text": "..."} on each line, or one array of such objects'


class Records(Source):
    """Its columns are the keys of all the objects. Only an array is held in memory."""

    unit = "line"

    def __init__(self, path: str, columns: Columns, lines: Iterable[str]) -> None:
        super().__init__(path, columns)
        self._lines, self._array = lines, None
        if next(filter(str.strip, lines), "").lstrip().startswith("["):
            self._array, self.unit = self._parsed("".join(lines), 1), "object"
        self._keys: dict[str, None] = {}
        self.count = 0
        for number, record in self._records():
            self._keys.update(dict.fromkeys(record))
            self.count += 1
            if len(self._keys) > _MOST_KEYS:
                raise self.fault(number, f"there are over {_MOST_KEYS:,} different keys; {_FORM}")
        if not self._keys:
            raise FileError(f"{path} is empty; {_FORM}")
        self.header = Row(0, [*map(spelt, self._keys)])

    def rows(self) -> Iterator[Row]:
        for number, record in self._records():
            yield Row(number, [spelt(record[x]) if x in record else _ABSENT for x in self._keys])

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        on_lines = ((n, self._parsed(x, n)) for n, x in enumerate(self._lines, 1) if x.strip())
        for number, record in on_lines if self._array is None else enumerate(self._array, 1):
            if not isinstance(record, dict):
                raise self.fault(number, f"{listing([json.dumps(record)])} is no object; {_FORM}")
            yield number, record

    def _parsed(self, text: str, line: int) -> Any:
        try:
            return json.loads(text.rstrip(), strict=False)  # a tab may stand in a text as it is
        except json.JSONDecodeError as error:
            line += error.lineno - 1
            problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        except (ValueError, RecursionError):
            problem = "a number is too long, or the nesting too deep"
        raise self.fault(line, f"this is not valid JSON ({problem}); {_FORM}")
