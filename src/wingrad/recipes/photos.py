"""The recipe for a folder of class folders: fine-tune a pretrained network."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from wingrad import onnx
from wingrad.backends.cpu.runtime import available_cores
from wingrad.data import ImageFolder, read_image, transforms
from wingrad.data.fingerprints import fingerprint
from wingrad.data.folders import Transform, class_folders
from wingrad.data.preprocessing import Preprocessing
from wingrad.data.scanning import holds_photos, listed, looks_like_photo, some_of
from wingrad.data.splits import named_splits
from wingrad.errors import FileError, GraphError
from wingrad.models import Pretrained
from wingrad.ops.creation import zeros
from wingrad.recipes.backbones import backbone_for
from wingrad.recipes.splitting import Split
from wingrad.recipes.task import (
    FOR_TEXTS,
    Samples,
    Settings,
    Task,
    epochs_for,
    picked,
    require_classes,
)

_MOST_DAMAGED_NAMED = 20
_LEAST_AREA = 0.7  # of a random crop
_CHUNK = 256  # photos that wait for a thread at once


def read(folder: Path, settings: Settings) -> Samples[ImageFolder]:
    settings.refuse("photos", *FOR_TEXTS)
    folder, held_out = _find_splits(folder, settings)
    photos = ImageFolder(folder, classes=class_folders(folder) if settings.nested else None)
    require_classes(photos.classes, folder, "put each class's photos in a folder of its own")
    validation = None if held_out is None else ImageFolder(held_out, classes=photos.classes)
    backbone_for("photos", settings)  # a wrong name shows before all photos are read
    sets = list(filter(None, (photos, validation)))
    try:
        return Samples(photos, validation, fingerprint(each._fingerprint() for each in sets))
    except FileError:
        pixel_digests(_paths(sets))  # which names all that cannot be read, each with its cause
        raise


def identify(samples: Samples[ImageFolder]) -> list[bytes]:
    return pixel_digests(_paths(samples.sets))


def prepare(samples: Samples[ImageFolder], split: Split, settings: Settings) -> Task:
    photos, given = samples.data, samples.validation
    pretrained = backbone_for("photos", settings)
    size = settings.size or _size_for(photos, pretrained)
    pretrained = pretrained.resized(size)
    plain, judged = pretrained.preprocessing, given or photos
    training = split.training(_through(_augmented(plain, bool(settings.flip)), photos))
    validation = split.validation(_through(plain, photos), given and _through(plain, given))
    model = pretrained.model(num_classes=len(photos.classes))

    def export(path: Path) -> None:
        names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
        try:
            onnx.export(model, (zeros(2, 3, size, size),), path, dynamic_batch=True, **names)
        except GraphError:  # an ONNX backbone may count on its batch of one
            onnx.export(model, (zeros(1, 3, size, size),), path, **names)

    batch_size = settings.batch_size or min(32, max(4, len(training) // 8))
    return Task(
        summary=f"fine-tuning {pretrained.source} on {len(training):,} photos at {size}x{size}",
        classes=photos.classes,
        training=training,
        validation=validation,
        model=model,
        epochs=settings.epochs or epochs_for(len(training), batch_size, usual=5),
        batch_size=batch_size,
        tuning=settings.tuning(pretrained.tuning),
        files=pretrained.tuned_files(photos.classes),
        export=export,
        judged=None
        if validation is None
        else (picked(validation, _paths([judged])), picked(validation, judged.targets)),
        targets=picked(training, photos.targets),
        notes=pretrained.guesses(),
        workers=min(available_cores() // 4, 8),
    )


def _find_splits(folder: Path, settings: Settings) -> tuple[Path, str | None]:
    """The folders of the photos to train on and to validate on."""
    folders, loose = listed(folder)
    splits = named_splits(folders)
    if splits is None or (settings.nested and not splits.is_plain):
        return folder, settings.validation
    held_out = settings.validation
    if held_out is None and settings.validation_split is None:
        held_out = splits.validation
    used = [Path(each).resolve() for each in (splits.training, held_out) if each is not None]
    unused = [
        each
        for each in folders
        if not any(path.is_relative_to(Path(each).resolve()) for path in used)
        and holds_photos(each)
    ]
    if unused := unused + list(filter(looks_like_photo, loose)):
        message = f"training on {splits.training}; these photos are left out: {some_of(unused)}"
        warnings.warn(message, stacklevel=2)
    return Path(splits.training), held_out


def _through(transform: Transform, photos: ImageFolder) -> ImageFolder:
    photos = copy(photos)
    photos.transform = transform
    return photos


def _paths(sets: Sequence[ImageFolder]) -> list[str]:
    return [path for each in sets for path, _ in each.samples]


def pixel_digests(paths: Sequence[str]) -> list[bytes]:
    """A digest of each photo's pixels, which a copy has too, whatever its format and its tags.

    All damaged photos are named here, at the start, as a run that has begun cannot lose a photo.
    """
    results = list(digests_or_errors(paths))
    if problems := [str(each) for each in results if isinstance(each, FileError)]:
        more = len(problems) - _MOST_DAMAGED_NAMED
        rest = [f"and {more:,} more"] if more > 0 else []
        raise FileError("\n".join(problems[:_MOST_DAMAGED_NAMED] + rest))
    return [each for each in results if isinstance(each, bytes)]


def digests_or_errors(paths: Sequence[str]) -> Iterator[bytes | FileError]:
    def digest(path: str) -> bytes | FileError:
        try:
            image = read_image(path)
        except FileError as error:
            return error.with_traceback(None)
        return b"%d " % image.width + hashlib.sha256(image.tobytes()).digest()

    with ThreadPoolExecutor(min(available_cores(), 8)) as pool:
        for start in range(0, len(paths), _CHUNK):
            yield from pool.map(digest, paths[start : start + _CHUNK])


def _size_for(photos: ImageFolder, pretrained: Pretrained) -> int:
    """Enlarging thumbnails helps a pretrained network, but past four times it only costs time."""
    sample = photos.samples[:: max(1, len(photos) // 9)]
    side = median(min(read_image(path).size) for path, _ in sample)
    step = pretrained.size_step
    return min(pretrained.preprocessing.size, step * max(1, round(max(64, 4 * side) / step)))


def _augmented(plain: Preprocessing, flip: bool) -> transforms.Compose:
    """Mild, and without a flip unless asked: that would turn a left arrow into a right one."""
    # A model that is given whole photos, squashed or padded, must learn from such squares.
    larger = replace(plain, size=round(plain.size / _LEAST_AREA**0.5))
    return transforms.Compose(
        [
            *([] if plain.crop_mode == "center" else [larger._resized]),
            transforms.RandomResizedCrop(
                plain.size, (_LEAST_AREA, 1.0), ratio=(0.9, 1.1), interpolation=plain.interpolation
            ),
            transforms.RandomHorizontalFlip(0.5 if flip else 0.0),
            transforms.ToTensor(),
            transforms.Normalize(plain.mean, plain.std),
        ]
    )
