"""Parquet, through pyarrow, a few rows at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from wingrad import extras
from wingrad.data.tables.cells import spelt
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.source import Row, Source
from wingrad.errors import FileError

_ROWS_AT_ONCE = 1024
_BUFFER_BYTES = 1 << 16  # of each column; without a buffer, a whole row group is read at once


class Parquet(Source):
    def __init__(self, path: str, columns: Columns) -> None:
        super().__init__(path, columns)
        self._arrow = extras.require("pyarrow", "train", "reading Parquet")
        with self._opened() as file:
            self.header, self.count = Row(0, file.schema_arrow.names), file.metadata.num_rows
            self._class_names = _class_names(file.schema_arrow.metadata or {})

    def rows(self) -> Iterator[Row]:
        numbers = count(1)
        with self._opened() as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                for cells in zip(*map(self._cells, self.header.cells, batch.columns), strict=True):
                    yield Row(next(numbers), list(cells))

    def _cells(self, name: str, column: Any) -> list[str]:
        arrow = self._arrow
        if arrow.types.is_float32(column.type):  # so that 0.1 does not become 0.10000000149
            column = column.cast(arrow.string()).cast(arrow.float64())
        elif arrow.types.is_timestamp(column.type):  # Python has no nanoseconds
            column = column.cast(arrow.timestamp("us", column.type.tz), safe=False)
        elif arrow.types.is_duration(column.type):
            column = column.cast(arrow.duration("us"), safe=False)
        names = self._class_names.get(name, {})
        return [names.get(cell, cell) for cell in map(spelt, column.to_pylist())]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        parquet = extras.require("pyarrow.parquet", "train", "reading Parquet")
        try:
            with open(self.path, "rb") as file:  # given a name, pyarrow would also follow a URL
                yield parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except (self._arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise FileError(
                f"cannot read {self.path} as Parquet: {str(error).strip().rstrip('.')}; if it is "
                "cut short or damaged, get it again"
            ) from None


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[str, str]]:
    """Hugging Face stores a `ClassLabel` as its number, or -1 for none, and the names aside."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: {"-1": ""} | {str(n): spelt(name) for n, name in enumerate(feature["names"])}
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (LookupError, ValueError, TypeError, AttributeError):  # the numbers are labels too
        return {}
