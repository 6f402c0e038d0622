"""What a user chooses for a run, and what a recipe makes of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Generic, TypeVar

from wingrad.data import ImageFolder, Subset, TextTable
from wingrad.errors import ArgumentError
from wingrad.nn import Module

Labelled = TypeVar("Labelled", ImageFolder, TextTable)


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
    nested: bool | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    literal_labels: list[str] | None = None

    def refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ArgumentError(f"{flag(name)} does not apply to {kind}")

    def chosen(self) -> dict[str, Any]:
        pairs = ((each.name, getattr(self, each.name)) for each in fields(self))
        return {name: value for name, value in pairs if value is not None}


def flag(setting: str) -> str:
    return "--class" if setting == "literal_labels" else f"--{setting.replace('_', '-')}"


def arguments(setting: str, value: object) -> list[str]:
    """The words of a command that choose this value."""
    if isinstance(value, list):
        return [word for each in value for word in (flag(setting), each)]
    return [flag(setting)] if value is True else [flag(setting), str(value)]


@dataclass
class Samples(Generic[Labelled]):
    """All that the user gave, before any is held out."""

    data: Labelled
    validation: Labelled | None
    fingerprint: str  # to notice if they change before the run is resumed

    @property
    def sets(self) -> list[Labelled]:
        return [self.data] if self.validation is None else [self.data, self.validation]


@dataclass
class Task:
    summary: str
    classes: list[str]
    training: Subset[Any]
    validation: Subset[Any] | None
    model: Module
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    config: dict[str, Any]  # for the folder's config.json
    exports: dict[str, Callable[[Path], object]]  # what writes model.onnx and the like, by name
    collate: Callable[[Any], Any] | None = None
    workers: int = 0


def epochs_for(samples: int, batch_size: int, usual: int) -> int:
    """More than usual where so few samples would otherwise give too few steps to learn from."""
    return min(max(usual, -(-100 * batch_size // samples)), 30)


def require_classes(classes: Sequence[str], source: Path, remedy: str) -> None:
    if len(classes) < 2:
        raise ArgumentError(f"{source} has only the class {classes[0]!r}; {remedy}")
