"""Precision, recall, F1 and IoU, from three counts for each class."""

from __future__ import annotations

from math import nan
from typing import NamedTuple, Self

import numpy as np

from wingrad.core.op import Array


class ClassCounts(NamedTuple):
    """The classes lie along the last axis. The counts of two sets add up to those of both.

    A score that would be 0/0 is NaN, and the means leave it out, as scikit-learn's do.
    """

    hits: Array  # the samples of the class that were predicted as it
    predicted: Array
    true: Array

    @classmethod
    def of(cls, predicted: Array, true: Array, classes: int) -> Self:
        """From two vectors of class numbers."""
        by_outcome = np.bincount(2 * true + (predicted == true), minlength=2 * classes)
        misses, hits = by_outcome[::2], by_outcome[1::2]
        return cls(hits, np.bincount(predicted, minlength=classes), hits + misses)

    @classmethod
    def of_confusion(cls, matrix: Array) -> Self:
        """From a row for each true class and a column for each predicted one."""
        return cls(matrix.diagonal(0, -2, -1), matrix.sum(-2), matrix.sum(-1))

    @property
    def precision(self) -> Array:
        return _share(self.hits, self.predicted)

    @property
    def recall(self) -> Array:
        return _share(self.hits, self.true)

    @property
    def f1(self) -> Array:
        return _share(2 * self.hits, self.predicted + self.true)

    @property
    def iou(self) -> Array:
        return _share(self.hits, self.predicted + self.true - self.hits)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have a sample."""
        return mean_of_defined(self.recall)

    @property
    def mean_f1(self) -> float:
        """Over the classes that have a sample or are predicted."""
        return mean_of_defined(self.f1)

    @property
    def mean_iou(self) -> float:
        """Over the classes that have a sample or are predicted."""
        return mean_of_defined(self.iou)


def mean_of_defined(scores: Array) -> float:
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if defined.size else nan


def _share(part: Array, whole: Array) -> Array:
    shares: Array = np.divide(part, whole, out=np.full(whole.shape, nan), where=whole > 0)
    return shares
