"""What a user chooses for a run, and what a recipe makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Generic, TypeVar

from wingrad.data import Subset
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Tuning
from wingrad.nn import Module
from wingrad.optim import AdamW
from wingrad.train import Metric
from wingrad.train.losses import Loss

Labelled = TypeVar("Labelled", bound=Sized)

# The settings that apply to only one kind of data.
FOR_PHOTOS = ("size", "flip", "nested", "pixels", "bgr")
FOR_TEXTS = ("text_column", "label_column", "encoding", "literal_labels", "max_length", "tokenizer")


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
    void: str | None = None
    max_length: int | None = None
    no_balance: bool | None = None
    pixels: str | None = None
    bgr: bool | None = None
    tokenizer: str | None = None

    def refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ArgumentError(f"{flag(name)} does not apply to {kind}")

    def tuning(self, usual: Tuning) -> Tuning:
        return usual._replace(lr=self.lr or usual.lr)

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
    tuning: Tuning  # with the user's learning rate, if there is one
    files: dict[str, str]  # the texts of config.json and the like, by name
    export: Callable[[Path], object]  # writes model.onnx
    # The samples to validate on, as a user gives them to a model, and their targets.
    judged: tuple[Sequence[Any], Sequence[Any]] | None
    targets: Sequence[int] | None  # the class of each sample of `training`, if it has just one
    optimizer: type[AdamW] = AdamW
    loss: Loss | None = None  # by default a cross-entropy, which balances the `targets`
    metrics: tuple[str | Metric, ...] = ("accuracy", "balanced_accuracy")  # the last picks an epoch
    # Makes the batches of indices of `training` or `validation`, given whether to shuffle.
    batches: Callable[[Subset[Any], bool], Iterable[list[int]]] | None = None
    collate: Callable[[Any], Any] | None = None
    pictures: dict[str, Callable[[Path], object]] = field(default_factory=dict)  # drawn last
    notes: Sequence[str] = ()  # for the user, before training
    workers: int = 0


def picked(part: Subset[Any], values: Sequence[Any]) -> list[Any]:
    """Those of the values, one for each sample of the whole set, that belong to this part."""
    return [values[index] for index in part.indices]


def epochs_for(samples: int, batch_size: int, usual: int) -> int:
    """More than usual where so few samples would otherwise give too few steps to learn from."""
    return min(max(usual, -(-100 * batch_size // samples)), 30)


def require_classes(classes: Sequence[str], source: Path, remedy: str) -> None:
    if len(classes) < 2:
        raise ArgumentError(f"{source} has only the class {classes[0]!r}; {remedy}")
