"""An evaluation in words and rows, for the terminal and the page alike."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from wingrad.recipes.evaluating.evaluation import ClassScores, Evaluation
from wingrad.recipes.evaluating.intervals import Score

FEWEST = 10  # with fewer samples, even a class that is always right may have a recall under 70%
_MOST_NAMED, _EXAMPLES = 15, 4  # a longer list is of no use in a sentence
_LONGEST_NAME = 40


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
    return sorted(_findings(evaluation), key=lambda each: not each.is_grave)


def _findings(evaluation: Evaluation) -> Iterator[Finding]:
    if trained := evaluation.exposure and evaluation.exposure.trained:
        words = f"the model was trained on {_these(trained, evaluation)}"
        yield Finding(
            "trained_on", [f"this is no test, and new data may score far lower: {words}"], []
        )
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
    balanced = evaluation.totals.get("balanced_accuracy")
    if balanced and balanced.low <= (chance := 1 / len(present)) < 1:
        words = f"the model may be no better than guessing, which scores {percent(chance)}"
        yield Finding("no_better_than_guessing", [f"{words} in balanced accuracy"], [])
    if unreadable := [short_name(evaluation, each.input) for each in evaluation.unreadable]:
        total = evaluation.samples + len(unreadable)
        words = f"{len(unreadable):,} of the {total:,} {noun} could not be judged"
        yield Finding("unreadable", _naming(f"{words}: ", unreadable), [])


def remarks(evaluation: Evaluation) -> list[str]:
    """How far the samples are a test of the model, and how they were read."""
    exposure, noun, lines = evaluation.exposure, evaluation.noun, []
    if exposure is None:
        lines.append(
            f"whether the model was trained on these {noun} is unknown; if so, this is no test"
        )
    elif not exposure.trained and not exposure.validated:
        lines.append(f"training has seen none of these {noun}")
    if exposure and exposure.left_out:
        lines.append(
            f"the {noun} that the model was trained on are left out: {exposure.left_out:,}"
        )
    if exposure and exposure.validated:
        lines.append(
            f"training held out {_these(exposure.validated, evaluation)}, but chose its best epoch "
            "by them, so new data may score a little lower"
        )
    return [*lines, *evaluation.notes]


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


def shortened(text: str, most: int) -> str:
    """Without its middle, as long names often differ only at the end."""
    end = most // 3
    return text if len(text) <= most else f"{text[: most - end - 1]}…{text[-end:]}"


def short_class(name: str, most: int = _LONGEST_NAME) -> str:
    """A long list of synonyms, as ImageNet has, keeps its first."""
    first, comma, _ = name.partition(", ")
    return shortened(f"{first}, …" if comma and len(name) > most else name, most)


def short_name(evaluation: Evaluation, sample: Any) -> str:
    """A text, or a photo's folder and file: the rest of its path is not for others to see."""
    if evaluation.kind == "texts":
        return str(sample)
    folder, name = os.path.split(str(sample))
    return os.path.join(os.path.basename(folder), name)


def _these(count: int, evaluation: Evaluation) -> str:
    return f"{count:,} of " * (count < evaluation.samples) + f"these {evaluation.noun}"


def _naming(opening: str, names: Sequence[str]) -> list[str]:
    shown = names if len(names) <= _MOST_NAMED else names[:_EXAMPLES]
    parts = [part for name in shown for part in (", ", f"'{short_class(name)}'")]
    more = [f" and {len(names) - len(shown):,} more"] * (len(shown) < len(names))
    return [opening, *parts[1:], *more]
