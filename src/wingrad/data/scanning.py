"""Finding the photos in a folder, and saying what else was there."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wingrad.data.formats import HEIC, PHOTO, RAW, format_of
from wingrad.data.images import is_image
from wingrad.data.labels import canonical
from wingrad.errors import FileError
from wingrad.text import printable

# A file of such a name counts without being opened, so that a damaged one is an error.
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
# What lies beside photos without being a sample: notes, annotations, and what file managers keep.
_SIDECAR_SUFFIXES = (
    *(".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".xmp", ".aae"),
    *(".db", ".ini", ":zone.identifier"),
)
_SIDECAR_NAMES = ("readme", "license", "icon\r", "folder.ico", "desktop.ico", "icon.ico")
# What archives from macOS and Synology's drives add, though their owners never see it.
_HIDDEN = (".", "__MACOSX", "@eaDir")
_MOST_NAMED = 3


def listed(folder: str | os.PathLike[str]) -> tuple[list[str], list[str]]:
    """The paths of the folders in it, and those of all else that is not hidden."""
    folders, files = list[str](), list[str]()
    for entry in _visible(folder):
        (folders if _is_folder(entry) else files).append(entry.path)
    return folders, files


def files_under(
    folder: str, ancestors: tuple[str, ...] = (), *, lists_closed: bool = False
) -> Iterator[str]:
    """At any depth, sorted by code point. `lists_closed` gives a folder that cannot be read too."""
    ancestors = ancestors or (os.path.realpath(os.path.dirname(os.path.abspath(folder))),)
    if (real := os.path.realpath(folder)) in ancestors:  # a link that leads back up
        return
    for entry in _visible(folder):
        if _is_folder(entry) and (not lists_closed or os.access(entry, os.R_OK | os.X_OK)):
            yield from files_under(entry.path, (*ancestors, real), lists_closed=lists_closed)
        else:
            yield entry.path


def is_photo(path: str) -> bool:
    if path.lower().endswith(PHOTO_SUFFIXES):
        return True
    return may_be_sample(path) and os.path.isfile(path) and is_image(path)


def holds_photos(folder: str) -> bool:
    return any(map(is_photo, files_under(folder)))


def looks_like_photo(path: str) -> bool:
    """Whether or not Pillow reads it."""
    return is_photo(path) or (may_be_sample(path) and format_of(path) in (PHOTO, HEIC, RAW))


def may_be_sample(path: str) -> bool:
    """By its name alone, as a dataset may have an annotation beside each of its photos."""
    name = path.lower()
    return not (name.endswith(_SIDECAR_SUFFIXES) or os.path.basename(name) in _SIDECAR_NAMES)


def described(paths: Sequence[str]) -> str:
    """Lines that say what these files are, none of which is a photo that can be read."""
    by_cause = defaultdict(list)
    for path in paths:
        by_cause[_cause(path)].append(path)
    return "".join(f"\n  {cause}: {some_of(paths)}" for cause, paths in by_cause.items())


def some_of(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(map(printable, paths[:_MOST_NAMED])) + more


def _cause(path: str) -> str:
    if not os.path.exists(path):
        return "a link that leads nowhere"
    if not os.access(path, os.R_OK):
        return "not permitted to read"
    found = format_of(path) or (HEIC if path.lower().endswith((".heic", ".heif")) else None)
    return "a damaged photo" if found == PHOTO else found or "of no known format"


def _visible(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        raise FileError(
            f"cannot read the folder {folder}: {error.strerror}; check its path and permissions"
        ) from None
    return sorted(visible, key=lambda entry: (canonical(entry.name), entry.name))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """`is_dir` raises for a link that leads in a circle, or through a closed folder."""
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
