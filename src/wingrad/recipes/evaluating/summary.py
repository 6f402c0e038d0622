"""An evaluation for `--json`."""

from __future__ import annotations

from typing import Any

from wingrad.recipes.evaluating.evaluation import ClassScores, Evaluation
from wingrad.recipes.evaluating.findings import findings, remarks
from wingrad.recipes.evaluating.intervals import LEVEL, Score

_MOST_IN_MATRIX = 256


def summary(evaluation: Evaluation) -> dict[str, Any]:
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
        "exposure": evaluation.exposure and evaluation.exposure._asdict(),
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
