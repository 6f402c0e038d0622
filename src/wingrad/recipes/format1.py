"""The samples of a run whose run.json has format 1.

That record holds neither the split nor a digest of the photos' bytes. Its run goes on with the
samples and the split that it began with, so they are found by the rules of Wingrad 0.1.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from wingrad.data import ImageFolder, TextTable
from wingrad.data.fingerprints import fingerprint
from wingrad.data.folders import class_folders
from wingrad.data.tables.columns import Columns
from wingrad.data.tables.delimited import Delimited
from wingrad.data.tables.lines import Lines
from wingrad.data.tables.source import Row
from wingrad.recipes.splitting import Split, choose_split
from wingrad.recipes.task import Samples, Settings

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
_TRAINING_FOLDERS = ("train", "training")
_VALIDATION_FOLDERS = ("val", "valid", "validation", "dev", "eval", "test", "testing")


def read(data: Path, settings: Settings) -> Samples[Any]:
    return _photos(data, settings) if data.is_dir() else _sentences(data, settings)


def split(samples: Samples[Any], settings: Settings) -> Split:
    """No sample counts as a copy of another."""
    count = len(samples.data) + len(samples.validation or ())
    return choose_split(samples.data.targets, range(count), settings)


def _photos(folder: Path, settings: Settings) -> Samples[ImageFolder]:
    def photos(root: Path | str, classes: list[str]) -> ImageFolder:
        return ImageFolder(root, is_valid_file=_has_suffix, classes=classes)

    folder, held_out = _folders(folder, settings)
    data = photos(folder, class_folders(folder))
    validation = None if held_out is None else photos(held_out, data.classes)
    sizes = (
        (os.path.relpath(path, each.root), os.path.exists(path) and os.path.getsize(path), label)
        for each in filter(None, (data, validation))
        for path, label in each.samples
    )
    return Samples(data, validation, fingerprint(sizes))


def _has_suffix(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def _folders(folder: Path, settings: Settings) -> tuple[Path, Path | str | None]:
    """Those of the photos to train on and to validate on."""
    children = {
        child.name.lower(): child
        for child in folder.iterdir()
        if child.is_dir() and not child.name.startswith((".", "__"))
    }
    training = [children[name] for name in _TRAINING_FOLDERS if name in children]
    found = [children[name] for name in _VALIDATION_FOLDERS if name in children]
    if not training or (len(children) > 1 and not found):
        return folder, settings.validation
    labelled = [each for each in found if any(child.is_dir() for child in each.glob("[!._]*"))]
    if labelled and settings.validation is None and settings.validation_split is None:
        return training[0], labelled[0]
    return training[0], settings.validation


def _sentences(path: Path, settings: Settings) -> Samples[TextTable]:
    columns = settings.text_column, settings.label_column, settings.encoding or "utf-8"
    data: TextTable = _TextTable(path, *columns)
    rows, validation = [*zip(data.texts, data.targets, strict=True)], None
    if settings.validation is not None:
        validation = _TextTable(settings.validation, *columns, classes=data.classes)
        rows += zip(validation.texts, validation.targets, strict=True)
    return Samples(data, validation, fingerprint([data.classes, *rows]))


class _TextTable(TextTable):
    """Every label is a class, and only an exact copy of the header is no row."""

    def _open(self, columns: Columns, encoding: str) -> Delimited:
        lines = list(Lines(self.path, encoding, keeps_later_boms=True))
        text, label = columns.wanted.values()
        return _Delimited(self.path, _Columns(text, label), lines)

    def _require_labels(self, *_: object) -> None:
        pass


class _Columns(Columns):
    def are_both_in(self, *_: object) -> bool:
        return False


class _Delimited(Delimited):
    def _is_header(self, row: Row, header: Row, *_: object) -> bool:
        return row.cells == header.cells

    def _check_around(self, *_: object) -> None:
        pass
