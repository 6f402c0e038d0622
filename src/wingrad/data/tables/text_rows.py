"""The texts of a table that needs no labels."""

from __future__ import annotations

import os
from collections.abc import Iterator

from wingrad.data.tables.columns import Columns
from wingrad.data.tables.opening import open_source, other_formats_named
from wingrad.data.tables.source import Row, Source


class TextRows:
    """The rows of a table or the lines of a `.txt`, one at a time, each as wide as the `header`.

    The text is at `text_at`, as `TextTable` would give it, or "" if the row has none. A text file
    is read through once at the start, which gives the `count` and refuses a fault before any work.
    """

    def __init__(
        self, path: str | os.PathLike[str], text_column: str | None = None, encoding: str = "utf-8"
    ) -> None:
        self.path = os.path.expanduser(path)
        with other_formats_named(self.path):
            columns = Columns(text_column, None, needs_label=False)
            self._source = source = open_source(self.path, columns, encoding)
            self.header, self.text_at = source.header.cells, source.place(source.header, "text")
            source.check_title([at for at, name in enumerate(self.header) if name.strip()])
            self.count = sum(1 for _ in self) if source.count is None else source.count

    def __iter__(self) -> Iterator[list[str]]:
        return (row.cells for row in _rows(self._source, self.text_at))

    def placed(self) -> Iterator[tuple[str, list[str]]]:
        """Each with its place as an editor or a spreadsheet shows it, such as "line 7"."""
        rows = _rows(self._source, self.text_at)
        return ((f"{self._source.unit} {number}", cells) for number, cells in rows)


def read_texts(
    path: str, text_column: str | None, label_column: str | None, encoding: str
) -> list[str] | None:
    """The lines of a `.txt`, or the texts of a table without labels. None if it has labels."""
    if label_column is not None:
        return None
    with other_formats_named(path):
        source = open_source(path, Columns(text_column, None, needs_label=False), encoding)
        if source.columns.matches(source.header.cells, "label"):
            return None
        text_at = source.place(source.header, "text")
        return [text for row in _rows(source, text_at) if (text := row.cells[text_at].strip())]


def _rows(source: Source, text_at: int) -> Iterator[Row]:
    for row in source.fitted_rows():
        source.require_plain(source.header, row, text_at, "text")
        row.cells[text_at] = row.cells[text_at].replace("\r\n", "\n")
        yield row
