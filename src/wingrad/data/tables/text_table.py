"""Labelled texts in a table, and the checks of their labels."""

from __future__ import annotations

import os
import re
import shlex
import warnings
from collections.abc import Collection, Iterator, Sequence
from unicodedata import normalize

from wingrad.data.datasets import Dataset
from wingrad.data.fingerprints import fingerprint
from wingrad.data.labels import canonical, listing, number_classes
from wingrad.data.tables.cells import Absent
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.opening import open_source, other_formats_named
from wingrad.data.tables.source import Source
from wingrad.errors import FileError

_MOST_NAMED = 10
# What spreadsheets, databases, R and pandas write for a value that is not there.
_MISSING = re.compile(
    r"#(N/?A|NV|NULL!|REF!|VALUE!|DIV/0!|NUM!|NAME\?|ERROR!|SPILL!)|NA|<NA>|\\N|NaN|nan"
    r"|(?i:n/a|null|\(null\))"
)

Example = tuple[int, str, str]  # the number of its row, its text and its label


class TextTable(Dataset[tuple[str, int]]):
    """The (text, class number) of each row of a CSV, TSV, JSON, Parquet or Excel table.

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
        with other_formats_named(self.path):
            source = self._open(Columns(text_column, label_column), encoding)
            examples = list(_examples(source))
        _require_texts(source, examples)
        self._require_labels(source, examples, {*number_classes(literal_labels), *(classes or ())})
        if classes is None:
            first_rows = {label: number for number, _, label in reversed(examples)}
            classes = sorted(first_rows)
            if slip := _likely_slip(first_rows):
                message = f"{self.path}, {source.unit} {slip}; correct it if that is a slip"
                warnings.warn(message, stacklevel=2)
            if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in classes):
                classes.sort(key=int)
        self.class_to_idx = number_classes(classes)
        self.classes = list(self.class_to_idx)
        for number, _, label in examples:
            if label not in self.class_to_idx:
                raise source.fault(
                    number,
                    f"the label {label!r} is none of the classes {listing(self.classes)}; correct "
                    "it, or add that class to the training data",
                )
        self.texts = [text for _, text, _ in examples]
        self.targets = [self.class_to_idx[label] for _, _, label in examples]

    def __getitem__(self, index: int) -> tuple[str, int]:
        return self.texts[index], self.targets[index]

    def __len__(self) -> int:
        return len(self.texts)

    def _fingerprint(self) -> str:
        return fingerprint([self.classes, *zip(self.texts, self.targets, strict=True)])

    def _open(self, columns: Columns, encoding: str) -> Source:
        return open_source(self.path, columns, encoding)

    def _require_labels(
        self, source: Source, examples: list[Example], classes: Collection[str]
    ) -> None:
        labels = {label for _, _, label in examples}
        if missing := set(filter(_MISSING.fullmatch, labels)).difference(classes):
            places = [f"{number} ({label!r})" for number, _, label in examples if label in missing]
            first = next(label for _, _, label in examples if label in missing)
            raise FileError(
                f"{self.path}: the label is missing on {source.unit} {_some_of(places)}; fill it "
                f"in or delete the row, or if that is a class, add --class {shlex.quote(first)} "
                f"(in Python, literal_labels=[{first!r}])"
            )


def _examples(source: Source) -> Iterator[Example]:
    known, (text_at, label_at) = source.header, source.places(source.header)
    for header, row in source.headed_rows():
        if header is not known:
            known, (text_at, label_at) = header, source.places(header)
        if not (label := row.cell(label_at)):
            raise source.fault(
                row.number,
                f"the row has no label in the column {header.cells[label_at]!r}"
                f"{source.why_empty}; fill it in, or delete the row",
            )
        if text_at >= len(row.cells) or isinstance(row.cells[text_at], Absent):
            raise source.fault(
                row.number,
                f"the row lacks the column {header.cells[text_at]!r}; fill it in, or delete "
                "the row",
            )
        source.require_plain(header, row, text_at, "text")
        source.require_plain(header, row, label_at, "label")
        yield row.number, row.cells[text_at].replace("\r\n", "\n"), canonical(label)


def _require_texts(source: Source, examples: list[Example]) -> None:
    if not examples:
        raise FileError(f"{source.path} has a header but no rows; add labelled texts below it")
    empty = [str(number) for number, text, _ in examples if not text.strip()]
    if len(empty) == len(examples):
        raise FileError(
            f"the text column of {source.path} is empty{source.why_empty}; name another with "
            "--text-column (in Python, text_column=)"
        )
    if empty and source.why_empty:
        where = f"{source.unit} {_some_of(empty)}"
        warnings.warn(
            f"{source.path}: the text is empty on {where}{source.why_empty}", stacklevel=3
        )


def _some_of(places: list[str]) -> str:
    more = f" and {len(places) - _MOST_NAMED:,} more" * (len(places) > _MOST_NAMED)
    return ", ".join(places[:_MOST_NAMED]) + more


def _likely_slip(first_rows: dict[str, int]) -> str | None:
    """A label that may be a mistake. Only its owner can tell: 'a' and 'A' may be two classes."""
    spellings: dict[str | float, str] = {}
    numbers = {label for label in first_rows if re.fullmatch(r"[-+]?\d+\.?\d*", label)}
    for label, row in sorted(first_rows.items(), key=lambda item: item[1]):
        key = float(label) if label in numbers else normalize("NFKC", label).casefold().rstrip(".")
        if (other := spellings.setdefault(key, label)) != label:
            return f"{row}: the label {label!r} makes a class of its own beside {other!r}"
        if label not in numbers and len(numbers) > len(first_rows) / 2:
            return f"{row}: the label {label!r} makes a class of its own among numbers"
    return None
