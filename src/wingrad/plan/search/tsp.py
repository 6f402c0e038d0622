"""The travelling-salesman problem, on which the engine can be held against proven optima."""

from __future__ import annotations

import time
from math import inf
from typing import Any

import numpy as np

from wingrad.errors import ArgumentError
from wingrad.plan.search import tours
from wingrad.plan.search.compiled import Array, stream
from wingrad.plan.search.engine import Search
from wingrad.plan.search.trails import Trails

MOST_CITIES = 10_000
_NEIGHBOURS, _REMEMBERED = 10, 20
_USUAL_SECONDS = 10.0


class Tours:
    ants = 8

    def __init__(self, distances: Array, random: np.random.Generator) -> None:
        self._distances, self._random, self._state = distances, random, stream(random)
        self._count = count = len(distances)
        self._near = np.array([_nearest(row, city) for city, row in enumerate(distances)])
        self._nearest = np.ascontiguousarray(self._near[:, :_NEIGHBOURS])
        typical = float(np.take_along_axis(distances, self._nearest, 1).mean()) or 1.0
        self._slack = typical / 100
        self._least_gain = float(distances.max()) * 1e-14  # below which rounding could cycle
        self._blank = self.new_trails()
        self._places = np.empty(count, np.int64)

    def new_trails(self) -> Trails:
        return Trails.over(self._near, floor=min(1 / self._count, 0.01))

    def create(self) -> Array:
        return self.construct(self._blank)

    def construct(self, trails: Trails) -> Array:
        tour, scratch = np.empty(self._count, np.int64), np.empty(self._count, bool)
        weights = np.empty(_REMEMBERED)
        tours.walk(self._distances, trails, self._slack, self._state, tour, weights, scratch)
        return tour

    def cross(self, first: Array, second: Array) -> Array:
        """Order crossover: a stretch of the first, and the rest as the second goes on."""
        start, length = self._random.integers(1, self._count, 2)
        kept, is_left = np.roll(first, start)[:length], np.ones(self._count, bool)
        is_left[kept] = False
        rest = np.roll(second, -int(np.argmax(second == kept[-1])))
        return np.concatenate([kept, rest[is_left[rest]]])

    def mutate(self, genes: Array) -> Array:
        """A reversal, or a double bridge, which no single move of the local search undoes."""
        tour = np.roll(genes, self._random.integers(self._count))
        a, b, c = np.sort(self._random.choice(self._count, 3, replace=False))
        if self._random.random() < 0.5:
            return np.concatenate([tour[:b][::-1], tour[b:]])
        return np.concatenate([tour[:a], tour[c:], tour[b:c], tour[a:b]])

    def improve(self, genes: Array, best: Array | None) -> Array:
        tour, is_due = genes.copy(), np.ones(self._count, bool)
        if best is not None:
            is_due = (self.choices(tour) != self.choices(best)).any(0)
        scratch = self._places, is_due, np.empty(6, np.int64)
        tours.descend(self._distances, self._nearest, self._least_gain, tour, *scratch)
        return tour

    def score(self, genes: Array) -> float:
        """Summed by city, so that a tour has the same length from any start."""
        return float(np.take_along_axis(self._distances, self.choices(genes).T, 1).sum() / 2)

    def choices(self, genes: Array) -> Array:
        """Each city's two neighbours."""
        ring, found = (
            np.concatenate([genes[-1:], genes, genes[:1]]),
            np.empty((2, self._count), np.int64),
        )
        found[0, genes] = np.minimum(ring[:-2], ring[2:])
        found[1, genes] = np.maximum(ring[:-2], ring[2:])
        return found


def _nearest(row: Array, city: int) -> Array:
    order = np.argsort(row, kind="stable")
    return np.asarray(order[order != city][:_REMEMBERED])


def solve_tsp(
    distance_matrix: Any,
    seed: int = 0,
    seconds: float | None = None,
    *,
    iterations: int | None = None,
) -> list[int]:
    """The cities of a short round trip, from city 0 on, for a symmetric matrix of distances.

    The search ends after `seconds` (10 if neither is given) or `iterations`. With only the latter,
    a seed gives the same tour on any machine. The first call ever also compiles.

    ```python
    square = [[0, 2, 3, 2], [2, 0, 2, 3], [3, 2, 0, 2], [2, 3, 2, 0]]
    assert wg.plan.solve_tsp(square, iterations=10) in ([0, 1, 2, 3], [0, 3, 2, 1])
    ```
    """
    distances = _checked(distance_matrix)
    if seconds is None:
        seconds = _USUAL_SECONDS if iterations is None else inf
    if (
        not seconds > 0
        or (iterations is None and seconds == inf)
        or (iterations or 0) < 0
        or not (isinstance(seed, int | np.integer) and seed >= 0)
    ):
        raise ArgumentError(
            "solve_tsp needs a finite time above 0 or a count of iterations, and a seed from 0 up"
        )
    if len(distances) <= 3:
        return list(range(len(distances)))
    random = np.random.default_rng(seed)
    search = Search(Tours(distances, random), random)
    search.run(until=0)  # which compiles
    tour = search.run(time.monotonic() + seconds, inf if iterations is None else iterations).genes
    return list(map(int, np.roll(tour, -int(np.argmin(tour)))))


def _checked(matrix: Any) -> Array:
    try:
        if len(matrix) > MOST_CITIES:
            raise ArgumentError(
                f"solve_tsp takes up to {MOST_CITIES:,} cities, not {len(matrix):,}"
            )
        distances = np.array(matrix, np.float64, order="C", ndmin=2 if len(matrix) == 0 else 0)
    except ArgumentError:
        raise
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"the distances must be a square matrix of numbers: {error}") from None
    if distances.size == 0:
        return np.empty((0, 0))
    if distances.ndim != 2 or distances.shape[0] != distances.shape[1]:
        raise ArgumentError(
            f"the distances must be a square matrix, not of shape {distances.shape}"
        )
    np.fill_diagonal(distances, 0)
    for is_wrong, rule in (
        (~np.isfinite(distances) | (distances < 0), "be finite and not negative"),
        (~np.isclose(distances, distances.T, rtol=1e-6, atol=0), "be the same both ways"),
    ):
        if is_wrong.any():
            a, b = np.argwhere(is_wrong)[0]
            raise ArgumentError(f"distances must {rule}, unlike {distances[a, b]} from {a} to {b}")
    return np.maximum(distances, distances.T)
