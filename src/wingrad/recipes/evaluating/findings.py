"""An evaluation in words, rows and JSON, for the terminal and the page alike."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from wingrad.recipes.evaluating.evaluation import ClassScores, Evaluation
from wingrad.recipes.evaluating.intervals import LEVEL, Score

CHOSE_THE_EPOCH = (
    "these samples were held out of training, but they chose the epoch that was kept, so new data "
    "may score a little lower"
)
TRAINED_ON = (
    "the model was trained on these samples, so this is no test: new data may score far lower"
)
FEWEST = 10  # with fewer samples, even a class that is always right may have a recall under 70%
_MOST_NAMED = 8
_LONGEST_NAME = 40
_MOST_IN_MATRIX = 256


class Finding(NamedTuple):
    kind: str
    parts: list[str]  # words and names in turn, so that a page can keep each name's direction
    classes: list[str]  # all that it is about; the message names the first few

    @property
    def message(self) -> str:
        return "".join(self.parts)

    @property
    def is_grave(self) -> bool:
        """Whether the totals mislead, rather than leave something open."""
        return self.kind not in ("too_few_samples", "no_samples")


def findings(evaluation: Evaluation) -> list[Finding]:
    return list(_findings(evaluation))


def _findings(evaluation: Evaluation) -> Iterator[Finding]:
    if TRAINED_ON in evaluation.notes:
        yield Finding("trained_on", [TRAINED_ON], [])
    present = [each for each in evaluation.classes if each.samples]
    noun = evaluation.noun
    for kind, verb, words, classes in (
        ("never_predicted", "be", "never predicted", [x for x in present if not x.predicted]),
        ("never_right", "be", "never predicted rightly", [x for x in present if x.precision == 0]),
        (
            "too_few_samples",
            "have",
            f"too few {noun} to judge (under {FEWEST})",
            [x for x in present if x.samples < FEWEST],
        ),
        ("no_samples", "have", f"no {noun} here", [x for x in evaluation.classes if not x.samples]),
    ):
        if names := [each.name for each in classes]:
            one, many = ("is", "are") if verb == "be" else ("has", "have")
            subject = f"1 class {one}" if len(names) == 1 else f"{len(names):,} classes {many}"
            yield Finding(kind, _naming(f"{subject} {words}: ", names), names)
    largest = max(present, key=lambda each: each.support)
    share = largest.support / evaluation.samples
    if evaluation.kind != "masks" and evaluation.totals["accuracy"].low <= share < 1:
        parts = _naming(
            "the accuracy may be no better than that of always answering ", [largest.name]
        )
        yield Finding("no_better_than_guessing", [*parts, f", which is {percent(share)}"], [])
    if unreadable := [short_name(evaluation, each.input) for each in evaluation.unreadable]:
        total = evaluation.samples + len(unreadable)
        words = f"{len(unreadable):,} of the {total:,} {noun} could not be judged"
        yield Finding("unreadable", _naming(f"{words}: ", unreadable), [])


def remarks(evaluation: Evaluation) -> list[str]:
    """The notes that are no finding."""
    return [note for note in evaluation.notes if note != TRAINED_ON]


def extent(evaluation: Evaluation) -> str:
    """As in "60 photos in 3 of the model's 1,000 classes"."""
    present, known = sum(each.samples > 0 for each in evaluation.classes), len(evaluation.classes)
    noun = evaluation.noun.removesuffix("s" * (evaluation.samples == 1))
    some = f"{present:,} of the model's " * (present < known)
    return f"{evaluation.samples:,} {noun} in {some}{known:,} classes"


def titled_totals(evaluation: Evaluation) -> dict[str, Score]:
    return {title(name): score for name, score in evaluation.totals.items()}


def title(metric: str) -> str:
    spellings = {"iou": "IoU", "f1": "F1", "auc": "AUC"}
    return " ".join(spellings.get(word, word) for word in metric.split("_"))


def table(evaluation: Evaluation, most: int) -> list[ClassScores]:
    """The classes in their order or, if over `most` are involved, the weakest first."""
    if len(evaluation.classes) <= most:
        return evaluation.classes
    classes = [evaluation.classes[at] for at in evaluation.involved()]
    if len(classes) > most:
        classes.sort(key=lambda x: (x.score.value if x.score else 2, -x.support, -x.predicted))
    return classes


def cells(evaluation: Evaluation, scores: ClassScores) -> dict[str, str]:
    """A class's row, by heading, without its name."""
    row = {"precision": percent(scores.precision), "recall": percent(scores.recall)}
    limits = {"95% interval": interval(scores.score)}
    if evaluation.kind != "masks":
        return row | limits | {"F1": percent(scores.f1), "support": f"{scores.support:,}"}
    support = {"images": f"{scores.samples:,}", "pixels": f"{scores.support:,}"}
    return row | {"IoU": percent(scores.iou)} | limits | support


def percent(share: float | None) -> str:
    """Rounding must not make a model look perfect, or a class look lost."""
    if share is None:
        return "-"
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def interval(score: Score | None) -> str:
    return "-" if score is None else f"{percent(score.low)} to {percent(score.high)}"


def shortened(text: str, most: int = _LONGEST_NAME) -> str:
    """Without its middle, as long names often differ only at the end."""
    end = most // 3
    return text if len(text) <= most else f"{text[: most - end - 1]}…{text[-end:]}"


def short_name(evaluation: Evaluation, sample: Any) -> str:
    """A text, or a photo's folder and file: the rest of its path is not for others to see."""
    if evaluation.kind == "texts":
        return str(sample)
    folder, name = os.path.split(sample)
    return os.path.join(os.path.basename(folder), name)


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    names = [each.name for each in evaluation.classes]
    are_masks = evaluation.kind == "masks"

    def scored(name: str, score: Score | None) -> dict[str, Any]:
        return {name: score and score.value, f"{name}_interval": score and [score.low, score.high]}

    def of_class(scores: ClassScores) -> dict[str, Any]:
        fields = scores._asdict()
        for name in ("score",) if are_masks else ("score", "samples", "iou"):
            del fields[name]
        return fields | scored("iou" if are_masks else "recall", scores.score)

    totals = (scored(name, score).items() for name, score in evaluation.totals.items())
    return {
        "kind": evaluation.kind,
        "samples": evaluation.samples,
        **{name: value for each in totals for name, value in each},
        "interval_level": LEVEL,
        "findings": [
            {"kind": each.kind, "message": each.message, "classes": each.classes}
            for each in findings(evaluation)
        ],
        "notes": remarks(evaluation),
        "classes": list(map(of_class, evaluation.classes)),
        "confusion": evaluation.confusion.tolist() if len(names) <= _MOST_IN_MATRIX else None,
        "confused": [
            {"true": names[true], "predicted": names[predicted], "count": count}
            for true, predicted, count in evaluation.confused()
        ],
        "mistakes": [
            {"input": str(each.input), "class": names[each.true]}
            | (
                {"confused_with": names[each.predicted], "iou": each.measure}
                if are_masks
                else {"predicted": names[each.predicted], "probability": each.measure}
            )
            for each in evaluation.mistakes
        ],
        "unreadable": [{"input": str(x.input), "error": x.error} for x in evaluation.unreadable],
    }


def _naming(opening: str, names: Sequence[str]) -> list[str]:
    parts = [part for name in names[:_MOST_NAMED] for part in (", ", f"'{shortened(name)}'")]
    more = [f" and {len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
    return [opening, *parts[1:], *more]
