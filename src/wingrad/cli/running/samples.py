"""The INPUTs of `wingrad run` as rows, each with the photo or the text that the model gets."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from wingrad.cli.common import read_lines
from wingrad.cli.running.paths import is_meant_as_path
from wingrad.data.labels import listing
from wingrad.data.scanning import described, files_under, looks_like_photo, may_be_sample
from wingrad.data.tables import TextRows, is_table
from wingrad.errors import ArgumentError, FileError

_WANTED = "give sentences, a table, or a .txt with one on each line"


class Row(NamedTuple):
    cells: list[str]  # the user's own, for a table of predictions
    given: str  # the photo's path, or the text
    fault: FileError | None = None


class Samples(NamedTuple):
    header: list[str]
    given_at: int
    total: int
    rows: Callable[[], Iterator[Row]]


def photos_in(inputs: list[str]) -> list[str]:
    """With each folder replaced by the photos under it."""
    if all(os.path.isfile(each) and is_table(each) for each in inputs):
        raise ArgumentError(f"{inputs[0]} is a table, but the model takes photos or their folder")
    return [path for each in inputs for path in (_under(each) if os.path.isdir(each) else [each])]


def _under(folder: str) -> list[str]:
    photos, others = list[str](), list[str]()
    for path in files_under(folder, lists_closed=True):
        # A closed folder gets a row that says so. Opening a pipe would wait.
        if os.path.isdir(path) or (looks_like_photo(path) and not _is_special(path)):
            photos.append(path)
        elif may_be_sample(path) and not path.lower().endswith((".npy", ".npz")):
            others.append(path)
    if not photos:
        raise FileError(f"the folder {folder} has no photos, at any depth{described(others)}")
    if others:
        warnings.warn(f"files that are no photos are left out:{described(others)}", stacklevel=2)
    return photos


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def of_photos(paths: list[str]) -> Samples:
    return Samples(["file"], 0, len(paths), lambda: (Row([path], path) for path in paths))


def of_texts(inputs: list[str], column: str | None, encoding: str, as_one_table: bool) -> Samples:
    """Each file is read through here, so that a fault in its last row shows before the work."""
    parts = [_texts(each, column, encoding) for each in inputs]
    first = parts[0]
    for given, part in zip(inputs, parts, strict=True):
        if as_one_table and part.header != first.header:
            raise ArgumentError(
                f"{inputs[0]} has the columns {listing(first.header)}, and {given} has "
                f"{listing(part.header)}; write the predictions for each into a file of its own"
            )
    return first._replace(
        total=sum(part.total for part in parts),
        rows=lambda: chain.from_iterable(part.rows() for part in parts),
    )


def _texts(given: str, column: str | None, encoding: str) -> Samples:
    if os.path.isdir(given):
        raise ArgumentError(f"{given} is a folder, but the model takes texts; {_WANTED}")
    if not os.path.exists(given):
        if is_meant_as_path(given):
            raise FileError(
                f"cannot read {given}: there is no such file; check the path, or if that is "
                "the sentence, put it in a .txt"
            )
        return Samples(["text"], 0, 1, lambda: iter([Row([given], given)]))
    if not os.path.isfile(given):  # a pipe has no suffix, and can be read only once
        lines = read_lines(given)
        samples = _of_lines(lambda: lines)
    elif not (is_table(given) or given.lower().endswith(".txt")):
        raise ArgumentError(f"{given} is a file, but the model takes texts; {_WANTED}")
    elif len((table := TextRows(given, column, encoding)).header) > 1 or is_table(given):
        samples = Samples(table.header, table.text_at, table.count, lambda: _of_table(table))
    else:
        samples = _of_lines(lambda: (line for (line,) in table))
    if not samples.total:
        raise FileError(f"{given} is empty; {_WANTED}")
    return samples


def _of_lines(lines: Callable[[], Iterable[str]]) -> Samples:
    def rows() -> Iterator[Row]:
        return (Row([text], text) for text in map(str.strip, lines()) if text)

    return Samples(["text"], 0, sum(1 for _ in rows()), rows)


def _of_table(table: TextRows) -> Iterator[Row]:
    for place, cells in table.placed():
        text = cells[table.text_at]
        fault = None if text.strip() else FileError(f"{place} of {table.path} has no text")
        yield Row(cells, text, fault)
