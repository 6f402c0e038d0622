"""Photos in one folder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wingrad.data.datasets import Dataset
from wingrad.data.fingerprints import file_digest, fingerprint
from wingrad.data.images import read_image
from wingrad.data.labels import canonical, listing, number_classes
from wingrad.errors import FileError

_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
_UNREADABLE_PHOTOS = (".heic", ".heif")
# What archives from macOS and Synology's drives add, though their owners never see it.
_HIDDEN = (".", "__MACOSX", "@eaDir")

Transform = Callable[[Any], Any]


class LabelledImages(Dataset[tuple[Any, Any]]):
    """What the datasets of (image, class number) share."""

    transform: Transform | None
    target_transform: Transform | None

    def _transformed(self, image: Any, target: int) -> tuple[Any, Any]:
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )


class ImageFolder(LabelledImages):
    """The images under `root/<class>/`, at any depth, with the numbers of their classes.

    Classes and files are sorted by code point. Give a validation folder the training set's
    `classes`, so that the numbers agree even where it lacks a class.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = read_image,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.root = os.path.expanduser(root)
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        folders = [entry for entry in _visible(self.root) if entry.is_dir()]
        if not folders:
            raise FileError(
                f"{self.root} has no class folders; put the images of each class in a folder of "
                f"its own, as in {os.path.join(self.root, 'cats', '1.jpg')}"
            )
        names = [canonical(folder.name) for folder in folders]
        self.class_to_idx = number_classes(sorted(set(names)) if classes is None else classes)
        self.classes = list(self.class_to_idx)
        self.samples: list[tuple[str, int]] = []
        for name, folder in zip(names, folders, strict=True):
            if name not in self.class_to_idx:
                raise FileError(
                    f"the folder {folder.path} is none of the classes {listing(self.classes)}; "
                    "rename or remove it, or add that class to the training data"
                )
            paths = _images(folder.path, is_valid_file)
            if not paths and not allow_empty:
                raise FileError(
                    f"the class folder {folder.path} has no images ({' '.join(_EXTENSIONS)}); "
                    "add some, or remove the folder"
                )
            self.samples += [(path, self.class_to_idx[name]) for path in paths]
        self.imgs = self.samples
        self.targets = [target for _, target in self.samples]
        self._digests: dict[str, bytes] = {}

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)

    def _contents(self) -> list[bytes]:
        """A digest of each sample's file, which is read only the first time."""
        for path, _ in self.samples:
            if path not in self._digests:
                self._digests[path] = file_digest(path)
        return [self._digests[path] for path, _ in self.samples]

    def _fingerprint(self) -> str:
        targets = (int(target) for _, target in self.samples)
        return fingerprint([self.classes, *zip(self._contents(), targets, strict=True)])


def _images(folder: str, is_valid_file: Callable[[str], bool] | None) -> list[str]:
    paths = list(_files(folder, (os.path.realpath(os.path.dirname(folder)),)))
    if is_valid_file is not None:
        return list(filter(is_valid_file, paths))
    if unreadable := sum(path.lower().endswith(_UNREADABLE_PHOTOS) for path in paths):
        message = f"{unreadable} HEIC photos in {folder} are left out; convert them to JPEG"
        warnings.warn(message, stacklevel=3)
    return [path for path in paths if path.lower().endswith(_EXTENSIONS)]


def _files(folder: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in ancestors:  # a link that leads back up
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _files(entry.path, (*ancestors, real))
        else:
            yield entry.path


def _visible(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        raise FileError(
            f"cannot read the folder {folder}: {error.strerror}; check its path and permissions"
        ) from None
    return sorted(visible, key=lambda entry: (canonical(entry.name), entry.name))
