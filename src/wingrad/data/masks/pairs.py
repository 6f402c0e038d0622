"""Finding the folders of images and of masks, and the mask of each photo."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from wingrad.data.labels import canonical
from wingrad.data.masks.files import read_header
from wingrad.data.scanning import (
    PHOTO_SUFFIXES,
    described,
    files_under,
    holds_photos,
    is_photo,
    listed,
    may_be_sample,
    some_of,
)
from wingrad.data.splits import by_role
from wingrad.errors import FileError

_IMAGES = ("images", "image", "imgs", "img")
_MASKS = ("masks", "mask", "labels", "label", "annotations")
# What people add to the name that a photo and its mask share.
_ROLES = frozenset(
    (
        *(*_IMAGES, *_MASKS, "photo", "rgb", "sat", "leftimg8bit", "annotation", "gt", "l", "m"),
        *("seg", "segmentation", "trimap", "gtfine", "labelids", "labeltrainids"),
        *(suffix[1:] for suffix in PHOTO_SUFFIXES),
    )
)


class Folders(NamedTuple):
    images: str
    masks: str


class Layout(NamedTuple):
    training: Folders
    validation: Folders | None = None
    unused: Sequence[str] = ()  # further splits


class Pair(NamedTuple):
    photo: str
    mask: str
    turn: str | None = None  # for a mask that was drawn over the photo before that was turned


def layout_of(folder: str | os.PathLike[str], prefers_test: bool = False) -> Layout | None:
    """For `images` and `masks`, for `train/images` and the like, and for `images/train`."""
    if (both := _folders_in(folder)) is not None:
        (images, loose), masks = listed(both.images), listed(both.masks)[0]
        by_name = {_name(each): each for each in masks}
        parts = {x: Folders(x, by_name[_name(x)]) for x in images if _name(x) in by_name}
        training, held_out = by_role(images)
        are_splits = training in parts and len(images) == 1 + len(held_out)
        if not are_splits or any(map(is_photo, loose)):
            return Layout(both)
    else:
        images = listed(folder)[0]
        training, held_out = by_role(images)
        found = {x: _folders_in(x) for x in (training, *held_out) if x is not None}
        parts = {path: each for path, each in found.items() if each is not None}
    if training is None or training not in parts:
        return None
    preferred = reversed(held_out) if prefers_test else held_out
    validation = next((each for each in preferred if each in parts), None)
    unused = [each for each in held_out if each != validation]
    return Layout(parts[training], None if validation is None else parts[validation], unused)


def pairs_in(folders: Folders, keeps_damaged: bool = False) -> list[Pair]:
    """Each photo must have one mask, of its own size, and each mask one photo."""
    photos, masks = (_files(folder) for folder in folders)
    attempts = (_matched(photos, masks, folders, key) for key in (_exact, _loose, _loose_name))
    mask_of = max(attempts, key=len)
    taken = set(mask_of.values())
    problems = [
        f"{problem}: {some_of(paths)}"
        for problem, paths in (
            ("no mask, or several, for", [each for each in photos if each not in mask_of]),
            ("no photo, or several, for", [each for each in masks if each not in taken]),
        )
        if paths
    ]
    if problems:
        raise FileError(
            "\n  ".join(
                [
                    f"each photo in {folders.images} needs one mask of its name in "
                    f"{folders.masks}, as 1.jpg has 1.png or 1_mask.png; add what is missing, or "
                    "move these away",
                    *problems,
                ]
            )
        )
    return _aligned([Pair(photo, mask_of[photo]) for photo in photos], keeps_damaged)


def _folders_in(folder: str | os.PathLike[str]) -> Folders | None:
    inner = {_name(each): each for each in listed(folder)[0]}
    images = next((inner[name] for name in _IMAGES if name in inner), None)
    # A folder of "labels" may as well hold boxes in text files.
    masks = (inner[x] for x in _MASKS if x in inner and (x == "masks" or holds_photos(inner[x])))
    return Folders(images, found) if images and (found := next(masks, None)) else None


def _name(path: str) -> str:
    return canonical(os.path.basename(path)).casefold()


def _files(folder: str) -> list[str]:
    paths = list(files_under(folder))
    if found := list(filter(is_photo, paths)):
        return found
    others = described(list(filter(may_be_sample, paths)))
    raise FileError(f"{folder} has no images that Pillow reads; add some, such as PNG{others}")


def _matched(
    photos: list[str], masks: list[str], folders: Folders, key: Callable[[PurePath], Hashable]
) -> dict[str, str]:
    alike: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate((photos, masks)):
        for path in paths:
            alike[key(PurePath(canonical(os.path.relpath(path, folders[side]))))][side].append(path)
    return {own[0]: its[0] for own, its in alike.values() if len(own) == len(its) == 1}


def _exact(path: PurePath) -> Hashable:
    return path.with_suffix("")


def _loose(path: PurePath) -> Hashable:
    return str(path.parent).casefold(), _loose_name(path)


def _loose_name(path: PurePath) -> Hashable:
    """Alike for `IMG_007.JPG`, `img_007_mask.png` and `mask7.png`."""
    parts = [x for x in re.split(r"[\W_]+", path.stem.casefold()) if x not in _ROLES]
    words = (word for part in parts for word in re.findall(r"[0-9]+|[^0-9]+", part))
    return tuple(word.lstrip("0") for word in words if len(word) < 2 or word not in _ROLES)


def _aligned(pairs: list[Pair], keeps_damaged: bool) -> list[Pair]:
    """Where a camera has tagged a photo as turned, some tools draw on it upright and some do not.

    The sizes tell which, unless it is square or upside down. Then the other photos must tell.
    """
    follows_pixels: dict[Pair, bool] = {}
    turns, misfits = dict[Pair, str](), list[str]()
    for pair in pairs:
        try:
            photo, mask = read_header(pair.photo, "photo"), read_header(pair.mask, "mask")
        except FileError:
            if keeps_damaged:  # whoever reads the pair meets the error again
                continue
            raise
        may_turn = photo.turn is not None and mask.turn is None and mask.size == photo.stored_size
        if may_turn and photo.turn is not None:
            turns[pair] = photo.turn
        if not may_turn and mask.size != photo.size:
            sizes = ("{}x{}".format(*each.size) for each in (mask, photo))
            misfits.append("{} is {}, but its photo {}".format(pair.mask, *sizes))
        elif photo.size != photo.stored_size and mask.turn is None:
            follows_pixels[pair] = may_turn
    if misfits:
        raise FileError(f"a mask must have the size of its photo: {some_of(misfits)}")
    habits = set(follows_pixels.values())
    if len(habits) != 1 and (unclear := [x.photo for x in turns if x not in follows_pixels]):
        raise FileError(
            f"an EXIF tag turns {some_of(unclear)}, and nothing shows whether their masks were "
            "drawn before or after that turn; save these photos as their masks show them, without "
            "the tag (`mogrify -auto-orient` applies it, and `mogrify -strip` drops it)"
        )
    return [
        pair._replace(turn=turns.get(pair)) if follows_pixels.get(pair, True in habits) else pair
        for pair in pairs
    ]
