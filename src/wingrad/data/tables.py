"""Labelled sentences in a CSV or TSV file."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
import shlex
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any
from unicodedata import normalize

from wingrad.data.datasets import Dataset
from wingrad.data.fingerprints import fingerprint
from wingrad.data.formats import UTF16, format_of
from wingrad.data.labels import canonical, listing, number_classes
from wingrad.errors import ArgumentError, FileError

_DELIMITERS = ",\t;|"
_SYNONYMS = {
    "text": ("sentence", "review", "content", "message", "comment", "tweet", "document", "body"),
    "label": ("labels", "class", "category", "sentiment", "target", "intent", "topic"),
}
_MOST_TITLE_ROWS = 20
_MOST_NAMED = 10
# What spreadsheets, databases, R and pandas write for a value that is not there.
_MISSING = re.compile(
    r"#(N/?A|NV|NULL!|REF!|VALUE!|DIV/0!|NUM!|NAME\?|ERROR!|SPILL!)|NA|<NA>|\\N|NaN|nan"
    r"|(?i:n/a|null|\(null\))"
)

Row = tuple[int, list[str]]  # the line on which it starts, and its cells
Example = tuple[int, str, str]  # its line, its text and its label


class TextTable(Dataset[tuple[str, int]]):
    """The (text, class number) of each row of a table with a header.

    Classes are sorted, by value if all are whole numbers. Give a validation table the training
    set's `classes`, so that the numbers agree. A placeholder such as `NA` is a missing label,
    unless it is among `classes` or `literal_labels`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        text_column: str | None = None,
        label_column: str | None = None,
        encoding: str = "utf-8",
        classes: Sequence[str] | None = None,
        *,
        literal_labels: Sequence[str] = (),
    ) -> None:
        self.path = os.path.expanduser(path)
        with _long_cells_allowed(), _other_formats_named(self.path):
            examples = self._examples(_read(self.path, encoding), text_column, label_column)
        if not examples:
            raise FileError(f"{self.path} has a header but no rows; add labelled texts below it")
        if not any(text.strip() for _, text, _ in examples):
            raise FileError(
                f"the text column of {self.path} is empty; name another with --text-column "
                "(in Python, text_column=)"
            )
        self._require_labels(examples, number_classes(literal_labels).keys() | (classes or ()))
        if classes is None:
            first_lines = {label: line for line, _, label in reversed(examples)}
            classes = sorted(first_lines)
            if slip := _likely_slip(first_lines):
                warnings.warn(f"{self.path}, {slip}; correct it if that is a slip", stacklevel=2)
            if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in classes):
                classes.sort(key=int)
        self.class_to_idx = number_classes(classes)
        self.classes = list(self.class_to_idx)
        for line, _, label in examples:
            if label not in self.class_to_idx:
                raise FileError(
                    f"{self.path}, line {line}: the label {label!r} is none of the classes "
                    f"{listing(self.classes)}; correct it, or add that class to the training data"
                )
        self.texts = [text for _, text, _ in examples]
        self.targets = [self.class_to_idx[label] for _, _, label in examples]

    def __getitem__(self, index: int) -> tuple[str, int]:
        return self.texts[index], self.targets[index]

    def __len__(self) -> int:
        return len(self.texts)

    def _fingerprint(self) -> str:
        return fingerprint([self.classes, *zip(self.texts, self.targets, strict=True)])

    def _examples(self, content: str, text: str | None, label: str | None) -> list[Example]:
        # Where files were joined, each has brought its BOM.
        content = re.sub("(?<=[\r\n])\ufeff", "", content)
        return list(Table(self.path, content, text, label).examples())

    def _require_labels(self, examples: list[Example], classes: Collection[str]) -> None:
        labels = {label for _, _, label in examples}
        if missing := set(filter(_MISSING.fullmatch, labels)).difference(classes):
            places = [f"{line} ({label!r})" for line, _, label in examples if label in missing]
            more = f" and {len(places) - _MOST_NAMED:,} more" * (len(places) > _MOST_NAMED)
            first = next(label for _, _, label in examples if label in missing)
            raise FileError(
                f"{self.path}: the label is missing on line {', '.join(places[:_MOST_NAMED])}"
                f"{more}; fill it in or delete the row, or if that is a class, add "
                f"--class {shlex.quote(first)} (in Python, literal_labels=[{first!r}])"
            )


def read_texts(
    path: str, text_column: str | None, label_column: str | None, encoding: str
) -> list[str] | None:
    """The lines of a `.txt`, or the texts of a table without labels. None if it has labels."""
    with _long_cells_allowed(), _other_formats_named(path):
        content = re.sub("(?<=[\r\n])\ufeff", "", _read(path, encoding))
        table = Table(path, content, text_column, label_column)
        if path.lower().endswith(".txt") and not (text_column or table.begins_with_header()):
            texts: list[str] | None = table.lines
        else:
            texts = table.unlabelled_texts()
    return None if texts is None else [text.strip() for text in texts if text.strip()]


class Table:
    def __init__(self, path: str, content: str, text: str | None, label: str | None) -> None:
        self.path, self.wanted = path, {"text": text, "label": label}
        self.names = [  # all that the text column may be called, and all that the label column may
            {role, _folded(wanted or role), *_SYNONYMS[role]}
            for role, wanted in self.wanted.items()
        ]
        # Unlike str.splitlines, this takes no U+0085 or U+2028 for the end of a line.
        self.lines = io.StringIO(content, newline="").readlines()

    def examples(self) -> Iterator[Example]:
        delimiter, (header_line, header) = self._find_header()
        text_at, label_at = self._columns(header, header_line)
        self._check_around(delimiter, header_line, (text_at, label_at))
        body = self._body(delimiter, header_line, len(header))
        for place, (line, cells) in enumerate(body, 1):
            if self._is_header(cells, header, (text_at, label_at), body):  # files were joined
                if place < len(body) and self._follows_a_row(cells, header, body[place][1]):
                    raise self._missing_break(line)
                header = cells
                text_at, label_at = self._columns(header, line)
                continue
            self._check_width(line, cells, header, delimiter)
            if label_at >= len(cells) or not (label := cells[label_at].strip()):
                self._check_delimiter(line, delimiter)
                raise FileError(
                    f"{self.path}, line {line}: the row has no label in the column "
                    f"{header[label_at]!r}; fill it in, or delete the row"
                )
            if text_at >= len(cells):
                raise FileError(
                    f"{self.path}, line {line}: the row ends before the column "
                    f"{header[text_at]!r}; fill it in, or delete the row"
                )
            yield line, cells[text_at].replace("\r\n", "\n"), canonical(label)

    def begins_with_header(self) -> bool:
        first = next(filter(str.strip, self.lines), "")
        rows = ([_folded(x.strip('"\r\n')) for x in first.split(each)] for each in _DELIMITERS)
        return any(map(self._names_both, rows))

    def unlabelled_texts(self) -> list[str] | None:
        """None if a label column is there, or is asked for."""
        delimiter, (header_line, header) = self._find_header()
        if self.wanted["label"] is not None or self._matches(header, "label"):
            return None
        text_at, texts = self._column(header, header_line, "text"), []
        for line, cells in self._body(delimiter, header_line, len(header)):
            if len(header) == 1:  # there is no other column for a delimiter to begin
                cells = [delimiter.join(cells)]
            self._check_width(line, cells, header, delimiter)
            if cells != header:
                texts.append(_cell(cells, text_at).replace("\r\n", "\n"))
        return texts

    def _check_width(self, line: int, cells: list[str], header: list[str], delimiter: str) -> None:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise FileError(
                f"{self.path}, line {line}: the row has {len(cells)} cells and the header "
                f"{len(header)}; put a text that holds {delimiter!r} in double quotes"
            )

    def _is_header(
        self, cells: list[str], header: list[str], columns: tuple[int, int], body: list[Row]
    ) -> bool:
        """The next file may have other columns, in another order or under other names."""
        names, (text_at, label_at) = [*map(_folded, cells)], columns
        if self._names_both(names):
            usual = {_folded(header[text_at]), _folded(header[label_at])}
            if usual.issubset(names) or self.wanted.keys() <= set(names):
                return True
        elif _cell(names, label_at) != _folded(header[label_at]):
            return False
        # Words such as "tweet" and "topic" are values if they stand beside other texts too.
        known = set.union(*self.names)
        places = [at for at, name in enumerate(names) if at == label_at or name in known]
        others = (row for _, row in body if _cell(row, text_at) != _cell(cells, text_at))
        return not any(_cell(row, at) == _cell(cells, at) for row in others for at in places)

    def _follows_a_row(self, cells: list[str], earlier: list[str], below: list[str]) -> bool:
        """Two lines that run together share one cell, and begin with no header."""
        is_as_wide = len(below) > 1 and len(cells) == len(earlier) + len(below) - 1
        return is_as_wide and not self._names_both([*map(_folded, cells[: len(earlier)])])

    def _names_both(self, folded: list[str]) -> bool:
        text_names, label_names = self.names
        return not (text_names.isdisjoint(folded) or label_names.isdisjoint(folded))

    def _check_delimiter(self, line: int, delimiter: str) -> None:
        for other in _DELIMITERS.replace(delimiter, ""):
            if self._names_both(
                [_folded(x.strip('"\r\n')) for x in self.lines[line - 1].split(other)]
            ):
                raise FileError(
                    f"{self.path}, line {line}: this header has {other!r} between its cells and "
                    f"the first has {delimiter!r}; save the joined files with the same separator"
                )

    def _check_around(self, delimiter: str, header_line: int, columns: tuple[int, int]) -> None:
        """For rows that would be taken for a title, and for a header at the end of a row."""
        above = takewhile(lambda row: row[0] < header_line, self._rows(delimiter))
        full = [n for n, cells in above if all(cells[at:] and cells[at].strip() for at in columns)]
        if full:
            warnings.warn(
                f"{self.path}: the header is on line {header_line}, so the rows above it, from "
                f"line {full[0]} on, are taken for a title and left out",
                stacklevel=5,
            )
        header = self.lines[header_line - 1].strip()
        for number, line in enumerate(self.lines[header_line:], header_line + 1):
            row = line.strip()
            if not row.endswith(header) or row.endswith(delimiter + header):
                continue
            if row.count(delimiter) >= 2 * header.count(delimiter):
                raise self._missing_break(number)

    def _missing_break(self, line: int) -> FileError:
        return FileError(
            f"{self.path}, line {line}: the header follows the row on the same line, as when a "
            "file without a last line break is joined to another; add the break"
        )

    def _find_header(self) -> tuple[str, Row]:
        """The first row that names both columns under some delimiter. A title may come before."""
        heads = [
            (delimiter, row)
            for delimiter in _DELIMITERS
            for row in islice(self._rows(delimiter, skipinitialspace=True), _MOST_TITLE_ROWS)
        ]
        if not heads:
            raise FileError(f"{self.path} is empty; it needs a header and labelled texts")
        heads.sort(key=lambda head: (head[1][0], -len(head[1][1])))
        # Failing that, the likeliest header, for the message.
        return max(
            heads,
            key=lambda head: sum(bool(self._matches(head[1][1], role)) for role in self.wanted),
        )

    def _matches(self, header: list[str], role: str) -> list[int]:
        wanted = self.wanted[role]
        if wanted in header:
            return [place for place, name in enumerate(header) if name == wanted]
        for names in [(role,), _SYNONYMS[role]] if wanted is None else [(_folded(wanted),)]:
            if places := [place for place, name in enumerate(header) if _folded(name) in names]:
                return places
        return []

    def _columns(self, header: list[str], line: int) -> tuple[int, int]:
        text_at, label_at = (self._column(header, line, role) for role in self.wanted)
        if text_at == label_at:
            raise ArgumentError(f"the column {header[text_at]!r} cannot be both text and label")
        return text_at, label_at

    def _column(self, header: list[str], line: int, role: str) -> int:
        places, wanted = self._matches(header, role), self.wanted[role]
        if len(places) == 1:
            return places[0]
        what = f"{role} column" if wanted is None else f"column {wanted!r}"
        raise FileError(
            f"{self.path} has {'more than one' if places else 'no'} {what} among its headers "
            f"{listing(header)} on line {line}; rename the columns, or name them with "
            "--text-column and --label-column (in Python, text_column= and label_column=)"
        )

    def _body(self, delimiter: str, header_line: int, width: int) -> list[Row]:
        def rows(**dialect: Any) -> list[Row]:
            return list(self._rows(delimiter, header_line, strict=True, **dialect))[1:]

        if delimiter == "\t":
            # Spreadsheets quote the cells of a TSV file, while most programs write them bare.
            # If each line is a whole row, quotes that would join or break rows are part of a text.
            bare = rows(quoting=csv.QUOTE_NONE)
            if self._are_whole(bare, width):
                with suppress(FileError):
                    if len(quoted := rows()) == len(bare):
                        return quoted
                return bare
        return rows(skipinitialspace=f"{delimiter} " in self.lines[header_line - 1])

    def _are_whole(self, rows: list[Row], width: int) -> bool:
        """Each has as many cells as the last header above it."""
        for _, cells in rows:
            if len(cells) != width and not self._names_both([*map(_folded, cells)]):
                return False
            width = len(cells)
        return True

    def _rows(self, delimiter: str, first_line: int = 1, **dialect: Any) -> Iterator[Row]:
        """The rows that are not empty."""
        lines = islice(self.lines, first_line - 1, None)
        reader, line = csv.reader(lines, delimiter=delimiter, **dialect), first_line
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise FileError(
                f"{self.path}, line {line}: the row's quotes do not pair up ({error}); "
                'put the whole text in double quotes, and write each quote within it as ""'
            ) from None


def _read(path: str, encoding: str) -> str:
    try:
        content = Path(path).read_bytes().decode(encoding)
    except OSError as error:
        raise FileError(f"cannot read the table {path}: {error.strerror}; check the path") from None
    except LookupError:
        raise ArgumentError(
            f"there is no encoding {encoding!r}; give --encoding a name such as cp1252 or utf-16"
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"line {line} has the byte {error.object[error.start]:#04x}"
    else:
        if "\0" not in content:
            return content.removeprefix("\ufeff")
        problem = "it has null bytes"
    if format_of(path) == UTF16 and codecs.lookup(encoding).name != "utf-16":
        raise FileError(
            f"{path} is UTF-16 text; read it with --encoding utf-16 (in Python, encoding=)"
        )
    raise FileError(
        f"{path} is not {encoding} text: {problem}; save it as CSV in UTF-8, or name its encoding, "
        "as in --encoding cp1252 or --encoding utf-16 (in Python, encoding=)"
    )


def _likely_slip(first_lines: dict[str, int]) -> str | None:
    """A label that may be a mistake. Only its owner can tell: 'a' and 'A' may be two classes."""
    spellings: dict[str | float, str] = {}
    numbers = {label for label in first_lines if re.fullmatch(r"[-+]?\d+\.?\d*", label)}
    for label, line in sorted(first_lines.items(), key=lambda item: item[1]):
        key = float(label) if label in numbers else normalize("NFKC", label).casefold().rstrip(".")
        if (other := spellings.setdefault(key, label)) != label:
            return f"line {line}: the label {label!r} makes a class of its own beside {other!r}"
        if label not in numbers and len(numbers) > len(first_lines) / 2:
            return f"line {line}: the label {label!r} makes a class of its own among numbers"
    return None


def _cell(cells: list[str], place: int) -> str:
    return cells[place].strip() if place < len(cells) else ""


def _folded(header: str) -> str:
    return canonical(header).strip().casefold()


@contextmanager
def _other_formats_named(path: str) -> Iterator[None]:
    """No encoding and no name of a column would help with a workbook."""
    try:
        yield
    except FileError:
        if (found := format_of(path)) in (None, UTF16):
            raise
        remedy = "unpack it" if "archive" in str(found) else "save the table as CSV in UTF-8"
        raise FileError(f"{path} is {found}, not a CSV or TSV file; {remedy}") from None


@contextmanager
def _long_cells_allowed() -> Iterator[None]:
    previous = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(previous)
