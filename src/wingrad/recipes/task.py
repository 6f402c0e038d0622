"""What a user chooses for a run, and what a recipe makes of it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from wingrad.data import ImageFolder, Subset, TextTable
from wingrad.errors import ArgumentError
from wingrad.nn import Module


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the recipe or, when a run is resumed, to that run."""

    validation: str | None = None
    validation_split: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    patience: int | None = None
    seed: int | None = None
    model: str | None = None
    size: int | None = None
    flip: bool | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None

    def refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ArgumentError(f"{flag(name)} does not apply to {kind}")

    def chosen(self) -> dict[str, Any]:
        pairs = ((each.name, getattr(self, each.name)) for each in fields(self))
        return {name: value for name, value in pairs if value is not None}


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


@dataclass
class Task:
    summary: str
    classes: list[str]
    training: Subset[Any]
    validation: Subset[Any] | ImageFolder | TextTable | None
    fingerprint: str  # of the data, to notice if it changes before the run is resumed
    model: Module
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    config: dict[str, Any]  # for the folder's config.json
    export: Callable[[Path], None]  # writes model.onnx, and what prepares its inputs, into a folder
    collate: Callable[[Any], Any] | None = None
    workers: int = 0


def split(targets: Sequence[int], settings: Settings) -> tuple[list[int], list[int]]:
    """The samples to train on and those to hold out: the same share of each class."""
    if settings.validation is not None:
        settings.refuse("a run with --validation", "validation_split")
        return list(range(len(targets))), []
    share = 0.1 if settings.validation_split is None else settings.validation_split
    labels = np.asarray(targets)
    order = np.random.default_rng(settings.seed or 0).permutation(len(labels))
    held_out = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        held_out[members[: min(round(share * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~held_out).tolist(), np.flatnonzero(held_out).tolist()


def epochs_for(samples: int, batch_size: int, usual: int) -> int:
    """More than usual where so few samples would otherwise give too few steps to learn from."""
    return min(max(usual, -(-100 * batch_size // samples)), 30)


def fingerprint(samples: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(ascii(sample).encode())
    return digest.hexdigest()


def require_classes(classes: Sequence[str], source: Path, remedy: str) -> None:
    if len(classes) < 2:
        raise ArgumentError(f"{source} has only the class {classes[0]!r}; {remedy}")
