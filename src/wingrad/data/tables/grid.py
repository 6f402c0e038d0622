"""Tables that people lay out: with a title, with empty rows, and joined with their headers."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from wingrad.data.labels import listing
from wingrad.data.tables.columns import folded
from wingrad.data.tables.source import Row, Source, filled

MOST_TITLE_ROWS = 20


class Grid(Source):
    """Its header is the first row that names the most of the wanted columns."""

    @abstractmethod
    def _title(self) -> Iterator[Row]:
        """The rows above the header."""

    def _check_joint(self, row: Row, header: Row, below: Row) -> None:
        """`row` is a later header."""

    def _check_sample(self, row: Row, header: Row, label_at: int | None = None) -> None:
        """For the faults that only this format can have."""

    def headed_rows(self) -> Iterator[tuple[Row, Row]]:
        header, places = self.header, self.places(self.header)
        self._check_around(*places)
        body = list(filled(self.rows()))
        for following, row in enumerate(body, 1):
            if self._is_header(row, header, places, body):
                if following < len(body):
                    self._check_joint(row, header, body[following])
                header, places = row, self.places(row)
            else:
                self._check_sample(row, header, places[1])
                yield header, row

    def fitted_rows(self) -> Iterator[Row]:
        names = [*map(folded, self.header.cells)]
        if len(names) == 1:  # then an empty row is a sample without a text
            yield from (Row(number, cells or [""]) for number, cells in self.rows())
            return
        header, text_name = self.header, names[self.place(self.header, "text")]
        own_order = [*range(len(names))]
        order, others = own_order, {*names} - {"", text_name}
        for row in filled(self.rows()):
            given = [*map(folded, row.cells)]
            if given == names:
                header, order = row, own_order
            elif text_name in given and not others.isdisjoint(given):
                header, order = row, self._order_of(row, given, names)
            else:
                self._check_sample(row, header)
                cells = dict(enumerate(row.cells))
                yield Row(row.number, [cells.get(at, "") for at in order])

    def _order_of(self, later: Row, given: list[str], names: list[str]) -> list[int]:
        """Where a later header has each of the first one's columns, or -1."""
        if new := [
            x for x, name in zip(later.cells, given, strict=True) if name and name not in names
        ]:
            raise self.fault(
                later.number,
                f"this header has the columns {listing(new)}, which the first lacks; give the "
                "joined tables one at a time",
            )
        return [given.index(name) if name in given else -1 for name in names]

    def _is_header(self, row: Row, header: Row, places: tuple[int, int], body: list[Row]) -> bool:
        """The next table may have other columns, in another order or under other names."""
        names, (text_at, label_at) = [*map(folded, row.cells)], places
        if self.columns.are_both_in(names):
            usual = {folded(header.cells[text_at]), folded(header.cells[label_at])}
            if usual.issubset(names) or self.columns.wanted.keys() <= set(names):
                return True
        elif folded(row.cell(label_at)) != folded(header.cells[label_at]):
            return False
        # Words such as "tweet" and "topic" are values if they stand beside other texts too.
        known = set.union(*self.columns.names)
        named = [at for at, name in enumerate(names) if at == label_at or name in known]
        others = (other for other in body if other.cell(text_at) != row.cell(text_at))
        return not any(other.cell(at) == row.cell(at) for other in others for at in named)

    def check_title(self, places: Sequence[int]) -> None:
        if full := [row.number for row in self._title() if all(map(row.cell, places))]:
            warnings.warn(
                f"{self.path}: the header is on {self.unit} {self.header.number}, so the rows "
                f"above it, from {self.unit} {full[0]} on, are taken for a title and left out",
                stacklevel=1,
            )

    def _check_around(self, text_at: int, label_at: int) -> None:
        self.check_title([text_at, label_at])
