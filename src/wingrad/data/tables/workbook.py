"""Excel and OpenDocument workbooks, through python-calamine."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from wingrad import extras
from wingrad.data.labels import listing
from wingrad.data.tables.cells import spelt
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.grid import MOST_TITLE_ROWS, Grid
from wingrad.data.tables.source import Row, filled
from wingrad.errors import FileError


class Workbook(Grid):
    """The one visible sheet that has the columns. A formula gives the value that was saved."""

    why_empty = " (a formula has no value until a spreadsheet program has saved the workbook)"

    def __init__(self, path: str, columns: Columns) -> None:
        super().__init__(path, columns)
        self._calamine = extras.require("python_calamine", "train", "reading a workbook")
        sheets = self._visible_sheets()
        headers = {name: x for name, sheet in sheets.items() if (x := self._header_of(sheet))}
        if not headers:
            raise FileError(f"{path} is empty; it needs a header, and texts below it")
        name = self._choose(headers)
        self._sheet, self.header = sheets[name], headers[name]

    def rows(self) -> Iterator[Row]:
        return (row for row in self._read(self._sheet) if row.number > self.header.number)

    def _title(self) -> Iterator[Row]:
        return takewhile(lambda row: row.number < self.header.number, self._read(self._sheet))

    def _visible_sheets(self) -> dict[str, Any]:
        calamine = self._calamine
        shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        try:
            # From an open file it goes by the content, as many an .xls is an .xlsx.
            with open(self.path, "rb") as file, calamine.load_workbook(file) as book:
                return {
                    each.name: book.get_sheet_by_name(each.name, load_merged_cells=False)
                    for each in book.sheets_metadata
                    if (each.typ, each.visible) == shown
                }
        except (calamine.CalamineError, OSError) as error:
            raise FileError(
                f"cannot read {self.path} as a workbook: {error}; save it again without a "
                "password, or as CSV in UTF-8"
            ) from None

    def _header_of(self, sheet: Any) -> Row | None:
        heads = islice(filled(self._read(sheet)), MOST_TITLE_ROWS)
        # If none names a column, the fullest is the likeliest, for the message.
        return max(heads, key=self._likelihood, default=None)

    def _likelihood(self, row: Row) -> tuple[int, int]:
        fit = self.columns.fit(row.cells)
        return fit, 0 if fit else sum(map(bool, row.cells))

    def _choose(self, headers: dict[str, Row]) -> str:
        roles = ("text", "label") if self.columns.needs_label else ("text",)
        suited = [
            name
            for name, header in headers.items()
            if all(self.columns.matches(header.cells, role) for role in roles)
        ]
        if len(suited) > 1:
            raise FileError(
                f"{self.path} has texts on the sheets {listing(suited)}; hide all but one, or "
                "save each in a file of its own"
            )
        return suited[0] if suited else max(headers, key=lambda x: self._likelihood(headers[x]))

    def _read(self, sheet: Any) -> Iterator[Row]:
        """From row 1 on, and from the first column that is in use."""
        rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
        return (Row(number, [*map(self._spelt, row)]) for number, row in enumerate(rows, 1))

    def _spelt(self, value: Any) -> str:
        if isinstance(value, self._calamine.CellError):
            return str(value.value)
        # A spreadsheet shows 15 digits, which hide the rounding errors of its formulas.
        is_fraction = isinstance(value, float) and not value.is_integer()
        return spelt(float(f"{value:.15g}") if is_fraction else value)
