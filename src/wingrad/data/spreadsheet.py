"""A CSV file that a spreadsheet shows as it was written."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO

# What may begin a formula, also in its full-width form, and after what a spreadsheet trims.
_FORMULA = re.compile(r"[\t\r]|[\s\0-\x1f\u200b\ufeff]*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r" *[-+][.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *")
_OTHER_DELIMITER = re.compile(r"[;\t]")


def open_spreadsheet(path: Path) -> IO[str]:
    """Excel knows UTF-8 only by its BOM. A file's name may hold bytes that are no characters."""
    return path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="")


class SpreadsheetWriter:
    """An apostrophe goes before each cell that would be taken for a formula.

    A signed number needs none, unless it is in one of the `text_columns`.
    """

    def __init__(self, file: IO[str], text_columns: Collection[int] = ()) -> None:
        self._text_columns = text_columns
        self._plain, self._quoted = csv.writer(file), csv.writer(file, quoting=csv.QUOTE_ALL)

    def write(self, cells: Sequence[str]) -> None:
        row = [self._guarded(cell, column) for column, cell in enumerate(cells)]
        # LibreOffice also ends a cell at these, where the rest could then begin a formula.
        writer = self._quoted if any(map(_OTHER_DELIMITER.search, row)) else self._plain
        writer.writerow(row)

    def _guarded(self, cell: str, column: int) -> str:
        if _FORMULA.match(cell) and (column in self._text_columns or not _NUMBER.fullmatch(cell)):
            return f"'{cell}"
        return cell
