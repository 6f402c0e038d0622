"""The DATA of `wingrad eval`, with its classes numbered as the model's are."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from wingrad.data import ImageFolder, TextTable
from wingrad.data.folders import class_folders
from wingrad.data.labels import listing
from wingrad.data.masks.coding import VOID, MaskCoding, void_words
from wingrad.data.masks.folder import Masks, on_threads
from wingrad.data.masks.names import class_names
from wingrad.data.masks.pairs import Pair, layout_of
from wingrad.data.masks.survey import survey, understand
from wingrad.data.scanning import is_photo, listed, looks_like_photo, may_be_sample
from wingrad.data.splits import named_as_splits, named_splits, shared_subfolders
from wingrad.errors import ArgumentError, FileError
from wingrad.models.predicting import Predictor
from wingrad.models.predicting.masks import MaskPredictor
from wingrad.recipes.evaluating.evaluation import Examples
from wingrad.recipes.evaluating.matching import match_classes
from wingrad.recipes.masks import judged
from wingrad.recipes.task import Settings

_FOR_TABLES = ("text_column", "label_column", "encoding")
_MOST_EXPLAINED = 3


class Reading(NamedTuple):
    examples: Examples
    place: str  # DATA, or the split in it that was taken
    notes: list[str]


def read(data: str, predictor: Predictor, classes: list[str], settings: Settings) -> Reading:
    if predictor.gives != "masks":
        settings.refuse("a model that gives no masks", "void")
    if predictor.takes == "texts":
        if os.path.isdir(data):
            raise ArgumentError(
                f"the model takes texts, and {data} is a folder; give a table of texts and labels"
            )
        columns = settings.text_column, settings.label_column, settings.encoding or "utf-8"
        table = TextTable(data, *columns, literal_labels=list(dict.fromkeys(filter(None, classes))))
        return _matched(table.texts, table.targets, table.classes, classes, data)
    if not os.path.isdir(data):
        raise ArgumentError(
            f"the model takes photos, and {data} is a file; give a folder of labelled photos, "
            "laid out as for wingrad train"
        )
    settings.refuse("photos", *_FOR_TABLES)
    if isinstance(predictor, MaskPredictor):
        return _masks(data, predictor.coding, classes, settings.void)
    return _photos(data, classes)


def _photos(folder: str, classes: list[str]) -> Reading:
    folders = listed(folder)[0]
    try:
        match_classes(class_folders(folder), classes)  # a model may tell a train from a test
    except ArgumentError:
        if layout_of(folder):
            raise ArgumentError(
                f"{folder} has images and masks, but the model gives one class for a whole photo; "
                "give a folder of class folders, or a model that was trained on masks"
            ) from None
        if splits := named_splits(folders):
            folder = splits.test or splits.training
        elif named_as_splits(folders) or shared_subfolders(folders):
            raise FileError(
                f"the folders {listing(class_folders(folder))} in {folder} look like splits, not "
                f"classes; give one of them, such as {folders[0]}"
            ) from None
    # A file that is no photo is among them too, so that it is counted as unreadable.
    photos = ImageFolder(
        folder,
        is_valid_file=lambda path: is_photo(path) or may_be_sample(path),
        allow_empty=True,
        classes=class_folders(folder),
    )
    present = set[int]()
    for path, label in photos.samples:
        if label not in present and looks_like_photo(path):
            present.add(label)
    if not present:
        raise FileError(f"the class folders of {folder} have no photos; add some, such as JPEG")
    paths, targets = zip(*(each for each in photos.samples if each[1] in present), strict=True)
    return _matched(paths, targets, photos.classes, classes, folder)


def _masks(folder: str, coding: MaskCoding, classes: list[str], void: str | None) -> Reading:
    """Values mean what they did in training, unless the data names them otherwise."""
    masks, layout = judged(folder, coding, void), layout_of(folder, prefers_test=True)
    assert layout is not None
    images, directory = layout.validation or layout.training
    place = folder if images == os.path.join(folder, os.path.basename(images)) else images
    homes, unnamed = [folder, os.path.dirname(directory), directory], class_names(coding, [])
    with suppress(FileError):  # its list of names does not fit the model's values
        if classes == unnamed or class_names(coding, homes) in (classes, unnamed):
            return Reading(Examples(masks.photos, masks, classes), place, [])
    surveys = list(on_threads(survey, [pair.mask for pair in masks.pairs]))
    own, *_ = understand(surveys, void_words(void))
    match = match_classes(class_names(own, homes), classes)
    return Reading(
        Examples(masks.photos, _Renumbered(masks.pairs, own, match.labels), classes), place, []
    )


class _Renumbered(Masks):
    def __init__(self, pairs: Sequence[Pair], coding: MaskCoding, labels: list[int]) -> None:
        super().__init__(pairs, coding)
        self._labels = np.array([*labels, VOID], np.int16)  # which is -1, and so the last

    def __getitem__(self, index: Any) -> Any:
        return self._labels[super().__getitem__(index)]


def _matched(
    inputs: Sequence[str], targets: Sequence[int], own: list[str], classes: list[str], place: str
) -> Reading:
    used = sorted(set(targets))
    match = match_classes([own[target] for target in used], classes)
    labels, notes = dict(zip(used, match.labels, strict=True)), []
    if match.is_by_number:
        pairs = [f"{own[at]} is {classes[labels[at]]!r}" for at in used[:_MOST_EXPLAINED]]
        more = ", and so on" * (len(used) > _MOST_EXPLAINED)
        notes.append(f"the labels are taken for the model's numbers: {', '.join(pairs)}{more}")
    return Reading(Examples(inputs, [labels[each] for each in targets], classes), place, notes)
