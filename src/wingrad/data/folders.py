"""Photos in one folder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from wingrad.data.datasets import Dataset
from wingrad.data.fingerprints import file_digest, fingerprint
from wingrad.data.images import read_image
from wingrad.data.labels import canonical, listing, number_classes
from wingrad.data.scanning import (
    described,
    files_under,
    is_photo,
    listed,
    looks_like_photo,
    may_be_sample,
    some_of,
)
from wingrad.data.splits import (
    named_as_splits,
    named_splits,
    shared_subfolders,
    split_among_classes,
)
from wingrad.errors import FileError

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
    `classes`, so that the numbers agree even where it lacks a class. Without `classes`, folders
    that look like the splits of a dataset are refused.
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
        folders, loose = listed(self.root)
        if not folders:
            raise FileError(
                f"{self.root} has no class folders; put the images of each class in a folder of "
                f"its own, as in {os.path.join(self.root, 'cats', '1.jpg')}"
            )
        names = [canonical(os.path.basename(folder)) for folder in folders]
        if classes is None:
            _refuse_splits(self.root, folders, names)
        self.class_to_idx = number_classes(sorted(set(names)) if classes is None else classes)
        self.classes = list(self.class_to_idx)
        self.samples: list[tuple[str, int]] = []
        left_out = [path for path in loose if not os.path.exists(path)]
        for name, folder in zip(names, folders, strict=True):
            if name not in self.class_to_idx:
                raise FileError(
                    f"the folder {folder} is none of the classes {listing(self.classes)}; "
                    "rename or remove it, or add that class to the training data"
                )
            paths, others = _images(folder, is_valid_file)
            if not paths and not allow_empty:
                raise FileError(
                    f"the class folder {folder} has no images that Pillow reads; add some, such "
                    f"as JPEG or PNG, or remove the folder{described(others)}"
                )
            self.samples += [(path, self.class_to_idx[name]) for path in paths]
            left_out += others
        if left_out:
            message = f"files that Pillow reads no photo from are left out:{described(left_out)}"
            warnings.warn(message, stacklevel=2)
        if loose := list(filter(is_valid_file or looks_like_photo, loose)):
            message = f"photos that lie in no class folder are left out: {some_of(loose)}"
            warnings.warn(message, stacklevel=2)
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


def class_folders(root: str | os.PathLike[str]) -> list[str]:
    """The names of the folders in `root`, in the order of classes."""
    return sorted({canonical(os.path.basename(folder)) for folder in listed(root)[0]})


def _images(
    folder: str, is_valid_file: Callable[[str], bool] | None
) -> tuple[list[str], list[str]]:
    """The samples, and the files that may have been meant as samples."""
    paths, others = list[str](), list[str]()
    for path in files_under(folder):
        if (is_valid_file or is_photo)(path):
            paths.append(path)
        elif is_valid_file is None and may_be_sample(path):
            others.append(path)
    return paths, others


def _refuse_splits(root: str, folders: Sequence[str], names: Sequence[str]) -> None:
    splits, shared = named_splits(folders), shared_subfolders(folders)
    if splits or shared:
        reason = f", as they have the same sub-folders, {listing(shared)}" if shared else ""
        problem = (
            f"the folders {listing(names)} in {root} look like splits, not classes{reason}; "
            f"give one of them, such as {splits.training if splits else folders[0]}"
        )
    elif named := named_as_splits(folders):
        problem = (
            f"the folders {listing(map(os.path.basename, named))} in {root} look like splits, not "
            "classes; within each, put the photos of each class in a folder of its own, as in "
            f"{os.path.join(named[-1], 'cats', '1.jpg')}"
        )
    elif stray := split_among_classes(folders):
        problem = (
            f"{stray} looks like a split, not a class, as it has folders of the other classes; "
            f"move it out of {root}"
        )
    else:
        return
    raise FileError(
        f"{problem}. To take each folder in {root} for a class, add --nested "
        "(in Python, name them in classes=)"
    )
