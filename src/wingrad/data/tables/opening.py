"""The source for a file, by the end of its name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from wingrad.data.formats import UTF16, format_of
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.delimited import Delimited, header_delimiter
from wingrad.data.tables.lines import Lines, PlainText, unreadable
from wingrad.data.tables.parquet import Parquet
from wingrad.data.tables.records import Records
from wingrad.data.tables.source import Source
from wingrad.data.tables.workbook import Workbook
from wingrad.errors import FileError

_DELIMITED = (".csv", ".tsv", ".tab")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The suffixes under which a format is read, by what `format_of` calls it.
_SUFFIXES = {
    "JSON": _JSON,
    "a Parquet table": _PARQUET,
    "an Excel workbook": _WORKBOOKS,
    "an old Excel or Word file": (".xls", *_WORKBOOKS),
    "an OpenDocument spreadsheet": (".ods", *_WORKBOOKS),
}


def is_table(path: str | os.PathLike[str]) -> bool:
    """Whether its name is that of a table. A `.txt` is not counted."""
    return _suffix(path) in (*_DELIMITED, *_JSON, *_PARQUET, *_WORKBOOKS)


def open_source(path: str, columns: Columns, encoding: str) -> Source:
    """A file with an unknown suffix is taken for CSV or TSV."""
    suffix = _suffix(path)
    if suffix in (*_PARQUET, *_WORKBOOKS):
        try:
            os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from None
        return (Parquet if suffix in _PARQUET else Workbook)(path, columns)
    lines: Iterable[str] = Lines(path, encoding)
    if not os.path.isfile(path):  # a pipe can be read only once
        lines = list(lines)
    if suffix in _JSON:
        return Records(path, columns, lines)
    if suffix == ".txt" and not (columns.needs_label or columns.wanted["text"]):
        first = next(filter(str.strip, lines), "")
        if not header_delimiter(first, columns):
            return PlainText(path, columns, lines)
    return Delimited(path, columns, lines)


@contextmanager
def other_formats_named(path: str) -> Iterator[None]:
    """No encoding and no name of a column would help with a file that is something else."""
    try:
        yield
    except FileError:
        found = format_of(path)
        if found is None or _may_be_called(found, path):
            raise
        if found in _SUFFIXES:
            remedy = f"end its name in {_SUFFIXES[found][0]}"
        else:
            remedy = "unpack it" if "archive" in found else "save the table as CSV in UTF-8"
        raise FileError(f"{path} is {found}; {remedy}") from None


def _may_be_called(found: str, path: str) -> bool:
    suffix = _suffix(path)
    if path.lower().endswith(".gz"):
        return suffix not in (*_PARQUET, *_WORKBOOKS)
    if found == "a ZIP archive":  # as a workbook is, whose first bytes may not tell more
        return suffix in _WORKBOOKS
    return found == UTF16 or suffix in _SUFFIXES.get(found, ())


def _suffix(path: str | os.PathLike[str]) -> str:
    return PurePath(os.fspath(path).lower().removesuffix(".gz")).suffix
