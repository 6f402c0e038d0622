"""Running a model over labelled samples, of which only a few numbers each are kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from wingrad.core.op import Array
from wingrad.errors import FileError, WingradError
from wingrad.models.predicting import Predictor
from wingrad.recipes.evaluating.evaluation import (
    ClassScores,
    Evaluation,
    Examples,
    Mistake,
    Unreadable,
)
from wingrad.recipes.evaluating.intervals import Score, mean_proportion, proportion, ratios
from wingrad.train.class_counts import ClassCounts

_MOST_MISTAKES, _MOST_MASKS = 24, 8
_MASK_SIDE = 640  # that a mistake's masks are reduced to

Track = Callable[
    [Iterable[Any], int, str], Iterable[Any]
]  # shows progress, given a total and a title
Pairs = Counter[tuple[int, int]]
Judged = Iterator[tuple[int, Any, Array]]  # each readable sample's index, target and output


def untracked(items: Iterable[Any], total: int, title: str) -> Iterable[Any]:
    return items


def judge(predictor: Predictor, examples: Examples, track: Track = untracked) -> Evaluation:
    unreadable: list[Unreadable] = []

    def readable() -> Judged:
        outputs = track(predictor.stream(examples.inputs), len(examples.inputs), "judging")
        for index, output in enumerate(outputs):
            try:
                if isinstance(output, WingradError):
                    raise output
                target = examples.targets[index]  # a mask is read only now
            except WingradError as error:
                unreadable.append(Unreadable(examples.inputs[index], str(error)))
            else:
                yield index, target, output
        if len(unreadable) == len(examples.inputs):
            first = f"; the first: {unreadable[0].error}" if unreadable else ""
            raise FileError(f"none of the {len(unreadable):,} samples can be judged{first}")

    if predictor.gives == "masks":
        return _judge_masks(predictor, examples, readable(), unreadable)
    return _judge_classes(predictor.takes, examples, readable(), unreadable)


def _judge_classes(
    kind: str, examples: Examples, judged: Judged, unreadable: list[Unreadable]
) -> Evaluation:
    pairs, wrong = Pairs(), list[tuple[float, int, int, int]]()
    for index, target, logits in judged:
        true, predicted = int(target), int(logits.argmax())
        pairs[true, predicted] += 1
        if predicted != true:
            # The odds against the prediction still differ where its probability rounds to 1.
            others = np.delete(logits, predicted).astype(float)
            wrong.append((np.exp(others - logits[predicted]).sum(), index, true, predicted))
    wrong.sort()
    worst = map(wrong.__getitem__, _in_turn((true for *_, true, _ in wrong), _MOST_MISTAKES))
    mistakes = [
        Mistake(examples.inputs[index], true, predicted, float(1 / (1 + odds)))
        for odds, index, true, predicted in worst
    ]
    counts = right, _, support = _class_counts(pairs, len(examples.classes))
    present = np.flatnonzero(support)
    totals = {
        "balanced_accuracy": mean_proportion(right[present], support[present]),
        "accuracy": proportion(int(right.sum()), pairs.total()),
    }
    recalls = {at: proportion(int(right[at]), int(support[at])) for at in present.tolist()}
    classes = _class_scores(examples.classes, counts, support, recalls)
    return Evaluation(kind, pairs.total(), totals, classes, dict(pairs), mistakes, unreadable)


def _judge_masks(
    predictor: Predictor, examples: Examples, judged: Judged, unreadable: list[Unreadable]
) -> Evaluation:
    pairs, indices, rows = Pairs(), list[int](), list[Array]()
    for index, target, predicted in judged:
        if own := _pixel_pairs(target, predicted, len(examples.classes)):
            pairs.update(own)
            indices.append(index)
            rows.append(np.array(_class_counts(own, len(examples.classes)), np.int32))
        else:
            path = examples.inputs[index]
            unreadable.append(Unreadable(path, f"the mask of {path} is void throughout"))
    if not rows:
        raise FileError("all pixels of the masks are void, so none can be judged; check --void")
    right, predicted, support = np.stack(rows, axis=1)  # each is (images, classes)
    unions = support + predicted - right
    present = np.flatnonzero(unions.any(0))
    ious, mean_iou = ratios(right[:, present], unions[:, present])
    _, accuracy = ratios(right.sum(1, keepdims=True), support.sum(1, keepdims=True))
    classes = _class_scores(
        examples.classes,
        _class_counts(pairs, len(examples.classes)),
        np.count_nonzero(support, axis=0),
        dict(zip(present.tolist(), ious, strict=True)),
    )

    # What an image takes from each class's IoU. A column adds up to 1 - IoU.
    harm = (unions - right) / np.maximum(unions.sum(0), 1)
    order = [row for row in np.argsort(-harm.sum(1), kind="stable") if harm[row].any()]
    worst = [order[place] for place in _in_turn(harm[order].argmax(1).tolist(), _MOST_MASKS)]
    outputs = predictor.stream([examples.inputs[indices[row]] for row in worst])
    mistakes = [
        _mask_mistake(examples, indices[row], output, int(harm[row].argmax()))
        for row, output in zip(worst, outputs, strict=True)
        if not isinstance(output, WingradError)
    ]
    totals = {"mean_iou": mean_iou, "pixel_accuracy": accuracy}
    return Evaluation("masks", len(rows), totals, classes, dict(pairs), mistakes, unreadable)


def _mask_mistake(examples: Examples, index: int, predicted: Array, label: int) -> Mistake:
    target = examples.targets[index]
    pairs = _pixel_pairs(target, predicted, len(examples.classes))
    union = Pairs({pair: count for pair, count in pairs.items() if label in pair})
    other = next(
        (sum(pair) - label for pair, _ in union.most_common() if pair[0] != pair[1]), label
    )
    step = -(-max(target.shape) // _MASK_SIDE)
    masks = target[::step, ::step].copy(), predicted[::step, ::step].copy()
    iou = union[label, label] / max(union.total(), 1)
    return Mistake(examples.inputs[index], label, other, iou, masks)


def _pixel_pairs(target: Array, predicted: Array, classes: int) -> Pairs:
    labelled = target >= 0
    counts = np.bincount(target[labelled].astype(np.int64) * classes + predicted[labelled])
    return Pairs({divmod(at, classes): int(counts[at]) for at in np.flatnonzero(counts).tolist()})


def _class_counts(pairs: Pairs, classes: int) -> ClassCounts:
    """From the pairs that came about, as the matrix of 21,000 classes would take gigabytes."""
    counts = ClassCounts(*np.zeros((3, classes), np.int64))
    for (true, predicted), count in pairs.items():
        counts.hits[true] += count * (true == predicted)
        counts.predicted[predicted] += count
        counts.true[true] += count
    return counts


def _class_scores(
    names: list[str], counts: ClassCounts, samples: Array, scores: dict[int, Score]
) -> list[ClassScores]:
    sizes = np.column_stack([samples, counts.true, counts.predicted]).tolist()
    shares = np.column_stack([counts.precision, counts.recall, counts.f1, counts.iou])
    defined = np.where(np.isnan(shares), np.array(None), shares).tolist()
    return [
        ClassScores._make([name, *sizes[at], *defined[at], scores.get(at)])
        for at, name in enumerate(names)
    ]


def _in_turn(labels: Iterable[int], most: int) -> list[int]:
    """The places, in order, of each class's first, then of each class's second, up to `most`."""
    met, turns = Counter[int](), []
    for label in labels:
        turns.append(met[label])
        met[label] += 1
    return sorted(np.argsort(turns, kind="stable")[:most].tolist())
