"""Telling the folders of a dataset's splits, such as `train` and `test`, from those of classes."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wingrad.data.labels import canonical
from wingrad.data.scanning import holds_photos, is_photo, listed

_TRAINING = ("train", "training")
# In the order in which they are chosen to validate on.
_HELD_OUT = (
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "evaluation",
    "holdout",
    "test",
    "testing",
)
_FILLERS = r"(?:set|data|dataset|split|images?|imgs?|photos)"


class Splits(NamedTuple):
    training: str  # the folder of its class folders
    validation: str | None
    test: str | None  # that which a run is least likely to have validated on
    is_plain: bool  # their names say nothing but that they are splits


def named_splits(folders: Sequence[str]) -> Splits | None:
    """The parts that these sibling folders play, if their names and contents leave no doubt."""
    training, held_out = by_role(folders)
    if training is None or not (classes := _classes(training)):
        return None
    labelled = [each for each in held_out if _classes(each, classes)]
    # A class of steam trains may have sub-folders too, and lie beside one of test tubes.
    is_plain = _is_plain(training) and (len(folders) == 1 or any(map(_is_plain, held_out)))
    if not is_plain and not any(_classes(each, classes) & classes for each in labelled):
        return None
    validation, test = (_unwrapped(labelled[at], classes) if labelled else None for at in (0, -1))
    return Splits(_unwrapped(training), validation, test, is_plain)


def by_role(folders: Sequence[str]) -> tuple[str | None, list[str]]:
    """By their names alone: the one to train on, and those to validate on, the likeliest first."""
    training = [folder for folder in folders if _role(folder) in _TRAINING]
    held_out = [each for role in _HELD_OUT for each in folders if _role(each) == role]
    return training[0] if len(training) == 1 else None, held_out


def named_as_splits(folders: Sequence[str]) -> list[str]:
    """Siblings whose names differ only in the split, as `cats_train` and `cats_test` do."""
    by_rest = defaultdict(list)
    for folder in folders:
        if role := _role(folder):
            rest = re.sub(rf"{role}|{_FILLERS}|[\W\d_]", "", os.path.basename(folder).lower())
            by_rest[rest].append(folder)
    return [each for alike in by_rest.values() if len({*map(_role, alike)}) > 1 for each in alike]


def shared_subfolders(folders: Sequence[str]) -> list[str]:
    """The sub-folders that most of these siblings have alike, as splits have their classes."""
    holdings = [
        {_name(each): each for each in listed(_unwrapped(folder))[0] if holds_photos(each)}
        for folder in folders
    ]
    counts = Counter(name for names in holdings for name in names)
    # With cat/train and dog/train, it is the sub-folders that are the splits.
    shared = {name for name, count in counts.items() if count > 1 and not _is_plain(name)}
    alike = [names for names in holdings if 2 * len(names.keys() & shared) > len(names)]
    is_split = len(shared) > 1 and len(alike) > 1 and 2 * len(alike) >= len(folders)
    paths = {name: names[name] for names in reversed(holdings) for name in names}
    return sorted(os.path.basename(paths[name]) for name in shared) if is_split else []


def split_among_classes(folders: Sequence[str]) -> str | None:
    """A folder whose sub-folders are named as its siblings, as in cat, dog and test/{cat,dog}."""
    names = set(map(_name, folders))
    for folder in folders:
        inner = _classes(folder)
        if len(inner) > 1 and inner <= names - {_name(folder)}:
            return folder
    return None


def _role(folder: str) -> str | None:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", os.path.basename(folder))
    stems = (re.sub(f"{_FILLERS}$", "", word.lower()) for word in words)
    return next((stem for stem in stems if stem in _TRAINING + _HELD_OUT), None)


def _is_plain(folder: str) -> bool:
    """Named as nothing but a split: `train`, `Test Set` or `val2017`."""
    letters = re.sub(r"[\W\d_]", "", os.path.basename(folder).lower())
    return re.sub(f"{_FILLERS}$", "", letters) in _TRAINING + _HELD_OUT


def _classes(folder: str, known: Collection[str] = ()) -> set[str]:
    return {_name(each) for each in listed(_unwrapped(folder, known))[0]}


def _unwrapped(folder: str, classes: Collection[str] = ()) -> str:
    """Unpacking an archive often makes one folder too many, as in train/train/cat."""
    folders, files = listed(folder)
    if len(folders) != 1 or _name(folders[0]) in classes or any(map(is_photo, files)):
        return folder
    is_wrapper = _name(folders[0]) == _name(folder) or listed(folders[0])[0]
    return folders[0] if is_wrapper else folder


def _name(folder: str) -> str:
    """Alike for `Polar Bears` and `polar_bear`, as splits may come from different hands."""
    return re.sub(r"[\s_-]|(?<=\w\w)s$", "", canonical(os.path.basename(folder)).casefold())
