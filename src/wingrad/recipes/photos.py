"""The recipe for a folder of class folders: fine-tune a pretrained network."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from wingrad import onnx
from wingrad.backends.cpu.runtime import available_cores
from wingrad.data import ImageFolder, Subset, read_image, transforms
from wingrad.data.images import Preprocessing
from wingrad.errors import FileError
from wingrad.models import Pretrained
from wingrad.ops.creation import zeros
from wingrad.recipes.task import Settings, Task, epochs_for, fingerprint, require_classes, split

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
_VALIDATION_FOLDERS = ("val", "valid", "validation", "dev", "eval", "test", "testing")
_TRAINING_FOLDERS = ("train", "training")
_MOST_DAMAGED_NAMED = 20
_CHUNK = 256  # photos that wait for a thread at once


def prepare(folder: Path, settings: Settings, is_new: bool) -> Task:
    settings.refuse("photos", "text_column", "label_column", "encoding")
    folder, settings = _find_splits(folder, settings)
    photos = ImageFolder(folder)
    require_classes(photos.classes, folder, "put each class's photos in a folder of its own")
    kept, held_out = split(photos.targets, settings)
    source = settings.model or DEFAULT_MODEL
    pretrained = Pretrained(source)
    sets = [photos]
    if settings.validation is not None:
        sets.append(ImageFolder(settings.validation, classes=photos.classes))
    if is_new:
        _require_readable([path for each in sets for path, _ in each.samples])
    size = settings.size or _size_for(photos, pretrained.preprocessing.size)
    plain = replace(pretrained.preprocessing, size=size, crop_pct=1.0)
    training = Subset(ImageFolder(folder, _augmented(plain, bool(settings.flip))), kept)
    validation: Any = Subset(ImageFolder(folder, plain), held_out) if held_out else None
    if settings.validation is not None:
        validation = ImageFolder(settings.validation, plain, classes=photos.classes)
    model = pretrained.model(num_classes=len(photos.classes))

    def export(out: Path) -> None:
        names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
        example = (zeros(2, 3, size, size),)
        onnx.export(model, example, out / "model.onnx", dynamic_batch=True, **names)

    batch_size = settings.batch_size or min(32, max(4, len(kept) // 8))
    return Task(
        summary=f"fine-tuning {source} on {len(kept):,} photos at {size}x{size}",
        classes=photos.classes,
        training=training,
        validation=validation,
        fingerprint=fingerprint(
            (
                os.path.relpath(path, each.root),
                os.path.exists(path) and os.path.getsize(path),
                label,
            )
            for each in sets
            for path, label in each.samples
        ),
        model=model,
        epochs=settings.epochs or epochs_for(len(kept), batch_size, usual=5),
        batch_size=batch_size,
        lr=settings.lr or 1e-3,
        weight_decay=0.01,
        config={  # timm's form, so that `from_pretrained` reads the folder
            "architecture": pretrained.architecture,
            "pretrained_cfg": {
                "input_size": [3, size, size],
                "crop_pct": plain.crop_pct,
                "interpolation": plain.interpolation,
                "mean": plain.mean,
                "std": plain.std,
            },
        },
        export=export,
        workers=min(available_cores() // 4, 8),
    )


def _find_splits(folder: Path, settings: Settings) -> tuple[Path, Settings]:
    """A folder that holds only `train`, or that and the likes of `val`, is split already."""
    children = {
        child.name.lower(): child
        for child in folder.iterdir()
        if child.is_dir() and not child.name.startswith((".", "__"))
    }
    training = [children[name] for name in _TRAINING_FOLDERS if name in children]
    found = [children[name] for name in _VALIDATION_FOLDERS if name in children]
    if not training or (len(children) > 1 and not found):  # a class of trains, beside the buses
        return folder, settings
    # A competition's test photos lie loose, without their classes.
    labelled = [each for each in found if any(child.is_dir() for child in each.glob("[!._]*"))]
    if labelled and settings.validation is None and settings.validation_split is None:
        settings = replace(settings, validation=str(labelled[0]))
    return training[0], settings


def _require_readable(paths: Sequence[str]) -> None:
    """All damaged photos are named at the start, as a run that has begun cannot lose a photo."""

    def problem(path: str) -> str | None:
        try:
            read_image(path)
        except FileError as error:
            return str(error)
        return None

    problems: list[str] = []
    with ThreadPoolExecutor(min(available_cores(), 8)) as pool:
        for start in range(0, len(paths), _CHUNK):
            problems += filter(None, pool.map(problem, paths[start : start + _CHUNK]))
    if problems:
        more = len(problems) - _MOST_DAMAGED_NAMED
        rest = [f"and {more:,} more"] if more > 0 else []
        raise FileError("\n".join(problems[:_MOST_DAMAGED_NAMED] + rest))


def _size_for(photos: ImageFolder, native: int) -> int:
    """Enlarging thumbnails helps a pretrained network, but past four times it only costs time."""
    sample = photos.samples[:: max(1, len(photos) // 9)]
    side = median(min(read_image(path).size) for path, _ in sample)
    return min(native, max(64, 32 * round(4 * side / 32)))


def _augmented(plain: Preprocessing, flip: bool) -> transforms.Compose:
    """Mild, and without a flip unless asked: that would turn a left arrow into a right one."""
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(
                plain.size, scale=(0.7, 1.0), ratio=(0.9, 1.1), interpolation=plain.interpolation
            ),
            transforms.RandomHorizontalFlip(0.5 if flip else 0.0),
            transforms.ToTensor(),
            transforms.Normalize(plain.mean, plain.std),
        ]
    )
