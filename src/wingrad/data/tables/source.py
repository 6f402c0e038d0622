"""What every format of table gives: a header, and numbered rows of strings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wingrad.data.labels import listing
from wingrad.data.tables.cells import Nested
from wingrad.data.tables.columns import Columns
from wingrad.errors import ArgumentError, FileError


class Row(NamedTuple):
    number: int  # by which a user finds it; 0 for a header that is no row of the file
    cells: list[str]

    def cell(self, place: int) -> str:
        return self.cells[place].strip() if place < len(self.cells) else ""

    def is_filled(self) -> bool:
        return any(map(str.strip, self.cells))


class Source(ABC):
    header: Row
    unit = "row"  # what the rows' numbers count
    count: int | None = None  # of the `fitted_rows`, if it is known without reading them
    why_empty = ""  # what else an empty cell may be

    def __init__(self, path: str, columns: Columns) -> None:
        self.path, self.columns = path, columns

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """All below the header, read anew at each call."""

    def fitted_rows(self) -> Iterator[Row]:
        """The samples, one at a time, each with a cell for each column of the header."""
        return self.rows()

    def headed_rows(self) -> Iterator[tuple[Row, Row]]:
        """The labelled samples, each after the header that tells its columns."""
        return ((self.header, row) for row in filled(self.rows()))

    def check_title(self, places: Sequence[int]) -> None:  # noqa: B027
        """Warn of rows above the header that are filled at all these places, as samples are."""

    def place(self, header: Row, role: str) -> int:
        places, wanted = self.columns.matches(header.cells, role), self.columns.wanted[role]
        if len(places) == 1:
            return places[0]
        what = f"{role} column" if wanted is None else f"column {wanted!r}"
        where = f" on {self.unit} {header.number}" if header.number else ""
        options = (
            "them with --text-column and --label-column (in Python, text_column= and label_column=)"
            if self.columns.needs_label
            else "the one with the texts with --text-column"
        )
        raise FileError(
            f"{self.path} has {'more than one' if places else 'no'} {what} among its headers "
            f"{listing(header.cells)}{where}; rename the columns, or name {options}"
        )

    def places(self, header: Row) -> tuple[int, int]:
        """Of the text and of the label."""
        text_at, label_at = self.place(header, "text"), self.place(header, "label")
        if text_at == label_at:
            name = header.cells[text_at]
            raise ArgumentError(f"the column {name!r} cannot be both text and label")
        return text_at, label_at

    def require_plain(self, header: Row, row: Row, place: int, role: str) -> None:
        if isinstance(value := row.cells[place], Nested):
            raise self.fault(
                row.number,
                f"the column {header.cells[place]!r} holds {listing([value])}, which is no single "
                f"{role}; give each row one, or name another column with --{role}-column",
            )

    def fault(self, number: int, message: str) -> FileError:
        return FileError(f"{self.path}, {self.unit} {number}: {message}")


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return filter(Row.is_filled, rows)
