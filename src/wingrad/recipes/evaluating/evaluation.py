"""What is judged, and what comes of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.recipes.evaluating.intervals import Score


class Examples(NamedTuple):
    inputs: Sequence[Any]  # the paths of photos, or texts
    targets: Sequence[Any]  # class numbers, or (height, width) arrays of them with -1 for void
    classes: list[str]  # the model's, in its order


class ClassScores(NamedTuple):
    """A ratio of nothing, such as the precision of a class that is never predicted, is None."""

    name: str
    samples: int  # that have the class
    support: int  # the same, or for masks its pixels
    predicted: int  # in the units of `support`
    precision: float | None
    recall: float | None
    f1: float | None
    iou: float | None
    score: Score | None  # by which it is judged: the recall, or for masks the IoU


class Mistake(NamedTuple):
    input: Any
    true: int  # for masks, the class whose IoU the image harms most
    predicted: int  # and the class with which it is most confused there
    measure: float  # the probability of the prediction, or for masks the image's IoU in `true`
    masks: tuple[Array, Array] | None = None  # the true and the predicted, at a reduced size


class Unreadable(NamedTuple):
    input: Any
    error: str


class Exposure(NamedTuple):
    """How many of the samples the run that made the model has seen."""

    trained: int = 0  # on which it was trained, and which were judged nonetheless
    validated: int = 0  # which chose its epoch
    left_out: int = 0  # on which it was trained, and which were therefore not judged


@dataclass(frozen=True)
class Evaluation:
    kind: str  # "photos", "texts" or "masks"
    samples: int  # that were judged
    totals: dict[str, Score]  # the one that weighs the classes alike comes first
    classes: list[ClassScores]
    pairs: dict[tuple[int, int], int]  # how often each (true, predicted) came about, if ever
    mistakes: list[Mistake]  # the worst, from all classes in turn
    unreadable: list[Unreadable]
    exposure: Exposure | None = None  # None if nothing records the training samples
    # For whoever reads the report. It gets passed on, so these hold no absolute path.
    model: str = ""
    data: str = ""
    notes: Sequence[str] = ()

    @property
    def noun(self) -> str:
        return "images" if self.kind == "masks" else self.kind

    @property
    def confusion(self) -> Array:
        """A row for each true class, and a column for each predicted one."""
        return self.confusion_among(range(len(self.classes)))

    def confusion_among(self, labels: Sequence[int]) -> Array:
        places = {label: place for place, label in enumerate(labels)}
        counts = np.zeros((len(places), len(places)), np.int64)
        for (true, predicted), count in self.pairs.items():
            if true in places and predicted in places:
                counts[places[true], places[predicted]] = count
        return counts

    def confused(self) -> list[tuple[int, int, int]]:
        """Each wrong (true, predicted, count), the most frequent first."""
        wrong = [(*pair, count) for pair, count in self.pairs.items() if pair[0] != pair[1]]
        return sorted(wrong, key=lambda each: (-each[2], each))

    def involved(self) -> list[int]:
        """The classes that the samples have, or that the model predicts for them."""
        return [at for at, each in enumerate(self.classes) if each.support or each.predicted]
