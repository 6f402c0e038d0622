"""95% intervals that hold for a class of three samples too, where a bootstrap's has no width."""

from __future__ import annotations

from functools import lru_cache
from math import hypot, isqrt, lgamma, log, log1p
from typing import NamedTuple

import numpy as np

from wingrad.core.op import Array

LEVEL = 0.95
_TAIL = (1 - LEVEL) / 2
_DRAWS = 2000
_CHUNK = 512  # images whose weights are drawn at once


class Score(NamedTuple):
    value: float
    low: float
    high: float


def proportion(right: int, total: int) -> Score:
    """With Clopper and Pearson's exact interval."""
    return Score(right / total, _lowest(right, total), 1 - _lowest(total - right, total))


def mean_proportion(right: Array, totals: Array) -> Score:
    """The mean of the classes' recalls.

    Classes of one size pool into one proportion, so a thousand classes of one sample each are as
    certain as a thousand samples. The pools are independent, so their distances to each limit add
    up in squares, as standard deviations do.
    """
    below, above = [], []
    for size in np.unique(totals):
        pool = totals == size
        score = proportion(int(right[pool].sum()), int(totals[pool].sum()))
        below.append(pool.mean() * (score.value - score.low))
        above.append(pool.mean() * (score.high - score.value))
    value = float(np.mean(right / totals))
    return Score(value, max(value - hypot(*below), 0.0), min(value + hypot(*above), 1.0))


def ratios(parts: Array, wholes: Array) -> tuple[list[Score], Score]:
    """Each column's `parts.sum() / wholes.sum()`, and the mean of those, where a row is an image.

    The pixels of an image are not independent, so it is the images that get random weights, as in
    a Bayesian bootstrap. One more image stands for those that the sample has missed: it is all
    wrong for the lower limit, and all right for the upper. If images are alike in size, and each
    all right or all wrong, this is Clopper and Pearson's interval.
    """
    random = np.random.default_rng(0)
    part, whole = np.zeros((2, _DRAWS, parts.shape[1]))
    for start in range(0, len(parts), _CHUNK):
        rows = slice(start, start + _CHUNK)
        weights = random.standard_exponential((_DRAWS, len(parts[rows])))
        part += weights @ parts[rows]
        whole += weights @ wholes[rows]
    # The size of the image in which a pixel lies on average, as the large ones sway the ratio.
    typical = np.square(wholes, dtype=float).sum(0) / wholes.sum(0)
    missed = random.standard_exponential((_DRAWS, 1)) * typical
    draws = (
        parts.sum(0) / wholes.sum(0),
        part / (whole + missed),
        (part + missed) / (whole + missed),
    )

    def score(value: Array, low: Array, high: Array) -> Score:
        limits = np.quantile(low, _TAIL), np.quantile(high, 1 - _TAIL)
        return Score(float(value), *map(float, limits))

    columns = [score(*(each[..., at] for each in draws)) for at in range(parts.shape[1])]
    return columns, score(*(each.mean(-1) for each in draws))


@lru_cache(maxsize=4096)
def _lowest(right: int, total: int) -> float:
    """The chance at which `right` or more of `total` come about with the probability `_TAIL`."""
    if right == 0:
        return 0.0
    # Below `right / total` the terms only fall, and after ten standard deviations they are nothing.
    counts = np.arange(right, min(total, right + 5 * isqrt(total) + 20) + 1)
    first = lgamma(total + 1) - lgamma(right + 1) - lgamma(total - right + 1)
    ways = np.cumsum([first, *np.log((total - counts[:-1]) / counts[1:])])
    low, high = 0.0, right / total
    for _ in range(40):
        chance = (low + high) / 2
        tail = np.exp(ways + counts * log(chance) + (total - counts) * log1p(-chance)).sum()
        low, high = (chance, high) if tail < _TAIL else (low, chance)
    return low
