"""CSV and TSV, through the standard library's reader."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

from wingrad.data.tables.columns import Columns
from wingrad.data.tables.grid import MOST_TITLE_ROWS, Grid
from wingrad.data.tables.source import Row, filled
from wingrad.errors import FileError

_DELIMITERS = ",\t;|"


class Delimited(Grid):
    unit = "line"  # that on which a row starts

    def __init__(self, path: str, columns: Columns, lines: Iterable[str]) -> None:
        super().__init__(path, columns)
        self._lines = lines
        self._delimiter, self.header = self._find_header()

    def rows(self) -> Iterator[Row]:
        rows = self._body(**self._dialect)
        if len(self.header.cells) > 1:
            return rows
        # There is no other column for a delimiter to begin.
        return (Row(number, [self._delimiter.join(cells)]) for number, cells in rows)

    def _title(self) -> Iterator[Row]:
        return takewhile(lambda row: row.number < self.header.number, self._read(self._delimiter))

    def _find_header(self) -> tuple[str, Row]:
        """The first row that names both columns under some delimiter. A title may come before."""
        heads = [
            (delimiter, row)
            for delimiter in _DELIMITERS
            for row in islice(filled(self._read(delimiter, skipinitialspace=True)), MOST_TITLE_ROWS)
        ]
        if not heads:
            raise FileError(f"{self.path} is empty; it needs a header, and texts below it")
        heads.sort(key=lambda head: (head[1].number, -len(head[1].cells)))
        # Failing that, the likeliest header, for the message.
        return max(heads, key=lambda head: self.columns.fit(head[1].cells))

    @cached_property
    def _dialect(self) -> dict[str, Any]:
        # Spreadsheets quote the cells of a TSV file, while most programs write them bare.
        # If each line is a whole row, quotes that would join or break rows are part of a text.
        bare = {"quoting": csv.QUOTE_NONE}
        if self._delimiter != "\t" or not self._are_whole(filled(self._body(**bare))):
            return {"skipinitialspace": f"{self._delimiter} " in self._line(self.header.number)}
        try:
            return {} if self._count() == self._count(**bare) else bare
        except FileError:
            return bare

    def _are_whole(self, rows: Iterable[Row]) -> bool:
        """Each has as many cells as the last header above it."""
        width = len(self.header.cells)
        for _, cells in rows:
            if len(cells) != width and not self.columns.are_both_in(cells):
                return False
            width = len(cells)
        return True

    def _count(self, **dialect: Any) -> int:
        return sum(row.is_filled() for row in self._body(**dialect))

    def _body(self, **dialect: Any) -> Iterator[Row]:
        rows = self._read(self._delimiter, self.header.number, strict=True, **dialect)
        return islice(rows, 1, None)

    def _read(self, delimiter: str, first_line: int = 1, **dialect: Any) -> Iterator[Row]:
        lines = islice(self._lines, first_line - 1, None)
        reader, line = csv.reader(lines, delimiter=delimiter, **dialect), first_line
        try:
            while (cells := _next_of_any_length(reader)) is not None:
                yield Row(line, cells)
                line = first_line + reader.line_num
        except csv.Error as error:
            raise self.fault(
                line,
                f"the row's quotes do not pair up ({error}); "
                'put the whole text in double quotes, and write each quote within it as ""',
            ) from None

    def _line(self, number: int) -> str:
        return next(islice(self._lines, number - 1, None))

    def _check_sample(self, row: Row, header: Row, label_at: int | None = None) -> None:
        delimiter, width = self._delimiter, len(header.cells)
        if any(map(str.strip, row.cells[width:])):
            raise self.fault(
                row.number,
                f"the row has {len(row.cells)} cells and the header {width}; put a text that "
                f"holds {delimiter!r} in double quotes",
            )
        if label_at is None or row.cell(label_at):
            return
        if other := header_delimiter(self._line(row.number), self.columns, besides=delimiter):
            raise self.fault(
                row.number,
                f"this header has {other!r} between its cells and the first has {delimiter!r}; "
                "save the joined files with the same separator",
            )

    def _check_around(self, text_at: int, label_at: int) -> None:
        """Also for a header at the end of a row."""
        super()._check_around(text_at, label_at)
        delimiter, header = self._delimiter, self._line(self.header.number).strip()
        for number, line in islice(enumerate(self._lines, 1), self.header.number, None):
            row = line.strip()
            if not row.endswith(header) or row.endswith(delimiter + header):
                continue
            if row.count(delimiter) >= 2 * header.count(delimiter):
                raise self._missing_break(number)

    def _check_joint(self, row: Row, header: Row, below: Row) -> None:
        """Two lines that run together share one cell, and begin with no header."""
        width, next_width = len(header.cells), len(below.cells)
        is_as_wide = next_width > 1 and len(row.cells) == width + next_width - 1
        if is_as_wide and not self.columns.are_both_in(row.cells[:width]):
            raise self._missing_break(row.number)

    def _missing_break(self, line: int) -> FileError:
        return self.fault(
            line,
            "the header follows the row on the same line, as when a file without a last line "
            "break is joined to another; add the break",
        )


def header_delimiter(line: str, columns: Columns, besides: str = "") -> str | None:
    """One under which the line names both columns."""
    for delimiter in _DELIMITERS.replace(besides, ""):
        if columns.are_both_in(cell.strip('"\r\n') for cell in line.split(delimiter)):
            return delimiter
    return None


def _next_of_any_length(reader: Iterator[list[str]]) -> list[str] | None:
    """The limit on a cell's length is the whole program's, so it is lifted only for this row."""
    previous = csv.field_size_limit(2**31 - 1)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(previous)
