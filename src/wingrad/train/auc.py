"""The area under the ROC curve, from every score, so that it is exact."""

from __future__ import annotations

from math import nan

import numpy as np

from wingrad.core.op import Array
from wingrad.train.class_counts import mean_of_defined
from wingrad.train.outcome import Outcome
from wingrad.train.statistics import array_from

_IGNORED = -1


def scores_and_truth(batch: Outcome) -> tuple[list[Array], list[Array]]:
    """Rows of scores, each with its class or, for binary outputs, with a 0 or 1 for each label."""
    _, true, counted = batch.decisions
    scores = batch.by_label(array_from(batch.outputs))
    if batch.is_binary:
        return [scores], [batch.by_label(np.where(counted, true, np.int8(_IGNORED)))]
    batch.require_one_class_each()
    return [scores[counted]], [true[counted].astype(np.int32)]


def mean_auc(scores: Array, true: Array) -> float:
    """Of each class against the rest, over the classes that have a sample in and one outside."""
    if true.ndim == 2:
        areas = [_area(x[y == 1], x[y == 0]) for x, y in zip(scores.T, true.T, strict=True)]
    elif scores.shape[1] == 2:  # the odds rank as the probability does, and never round to 1
        odds = scores[:, 1].astype(np.float64) - scores[:, 0]
        areas = [_area(odds[true == 1], odds[true == 0])]
    else:
        chances = _softmax(scores)
        areas = [_area(chances[true == c, c], chances[true != c, c]) for c in np.unique(true)]
    return nan if np.isnan(scores).any() else mean_of_defined(np.array(areas))


def _softmax(logits: Array) -> Array:
    chances = logits.astype(np.float64)
    chances -= chances.max(1, keepdims=True)
    np.exp(chances, out=chances)
    chances /= chances.sum(1, keepdims=True)
    return chances


def _area(positives: Array, negatives: Array) -> float:
    """The share of the pairs in which the positive has the higher score. A tie counts half."""
    if not (pairs := len(positives) * len(negatives)):
        return nan
    positives, negatives = np.sort(positives), np.sort(negatives)  # a search in order is faster
    below = negatives.searchsorted(positives, "left").sum()
    not_above = negatives.searchsorted(positives, "right").sum()
    return (int(below) + int(not_above)) / (2 * pairs)
