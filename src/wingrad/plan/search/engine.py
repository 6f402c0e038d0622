"""GAACOA, for any problem whose solutions can be bred and built from choices.

A genetic algorithm is quick at first and slow to finish; a colony is blind at first, as it has no
pheromone. So a genetic phase lays the first trails, and a max-min colony goes on from them. When
that stagnates, its best ants are crossed and mutated.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from itertools import count
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from wingrad.plan.search.compiled import Array
from wingrad.plan.search.trails import Trails, deposit

_POPULATION = 16
_FIRST_GENERATIONS = 2
_MUTATED_SHARE = 0.5  # of the children
_LEAST_RATE, _MOST_RATE = 0.05, 0.4  # of evaporation
_PATIENCE = 20  # iterations without a gain, after which the best ants are bred
_RESTART = 150  # and after which the colony starts again


class Scored(NamedTuple):
    score: float  # lower is better
    genes: Array


class Problem(Protocol):
    ants: int  # in an iteration

    def create(self) -> Array:
        """A start, by chance and by rule of thumb."""

    def construct(self, trails: Trails) -> Array: ...

    def cross(self, first: Array, second: Array) -> Array: ...

    def mutate(self, genes: Array) -> Array: ...

    def improve(self, genes: Array, best: Array | None) -> Array:
        """Local search. What `genes` has in common with `best` has been searched before."""

    def score(self, genes: Array) -> float: ...

    def new_trails(self) -> Trails: ...

    def choices(self, genes: Array) -> Array:
        """As `deposit` takes them."""


class Method(NamedTuple):
    """The parts can be switched off, to measure what each is worth."""

    is_genetic: bool = True
    is_colony: bool = True
    has_local_search: bool = True


GAACOA = Method()

_Steps = Generator[None, None, list[Scored]]  # pauses after each solution, and returns them all


class Search:
    """It can be run in stretches. With the same seed, it takes the same steps."""

    def __init__(self, problem: Problem, random: np.random.Generator, method: Method = GAACOA):
        self._problem, self._random, self._method = problem, random, method
        self.best = Scored(inf, np.empty(0))
        self.iterations = 0  # generations, and rounds of the colony
        self.converged_at = 0  # the iteration of the last gain
        self._leader = self.best  # the best since the last restart
        self._steps = self._colony() if method.is_colony else self._evolution()

    def run(self, until: float = inf, iterations: float = inf, enough: float = -inf) -> Scored:
        """One step at least, up to a `time.monotonic`, a total of iterations or a score."""
        for _ in self._steps:
            if time.monotonic() >= until or self.iterations >= iterations:
                break
            if self.best.score <= enough:
                break
        return self.best

    def _finish(self, genes: Array) -> Scored:
        if self._method.has_local_search:
            known = self._leader.genes if self._leader.score < inf else None
            genes = self._problem.improve(genes, known)
        scored = Scored(self._problem.score(genes), genes)
        if scored.score < self.best.score:
            self.converged_at = self.iterations
        # An equal takes the place too, so that the search drifts over a plateau.
        self.best = scored if scored.score <= self.best.score else self.best
        self._leader = scored if scored.score <= self._leader.score else self._leader
        return scored

    def _all_of(self, solutions: Iterator[Array]) -> _Steps:
        found = []
        for genes in solutions:
            found.append(self._finish(genes))
            yield
        self.iterations += 1
        return found

    def _founders(self) -> _Steps:
        return (yield from self._all_of(self._problem.create() for _ in range(_POPULATION)))

    def _generation(self, parents: list[Scored]) -> _Steps:
        parents = _fittest(parents)

        def child() -> Array:
            first, second = self._random.integers(len(parents), size=(2, 2)).min(1)  # tournaments
            genes = self._problem.cross(parents[first].genes, parents[second].genes)
            is_mutated = first == second or self._random.random() < _MUTATED_SHARE
            return self._problem.mutate(genes) if is_mutated else genes

        children = yield from self._all_of(child() for _ in range(_POPULATION))
        return _fittest(children + parents)

    def _evolution(self) -> Iterator[None]:
        population = yield from self._founders()
        while True:
            population = yield from self._generation(population)

    def _colony(self) -> Iterator[None]:
        problem = self._problem
        while True:
            trails, self._leader = problem.new_trails(), Scored(inf, np.empty(0))
            elite = yield from self._founders()
            if self._method.is_genetic:
                for _ in range(_FIRST_GENERATIONS):
                    elite = yield from self._generation(elite)
                for each in elite:
                    deposit(trails, problem.choices(each.genes), 1 / len(elite))
            else:
                trails.level_out(1)
            yield from self._forage(trails, elite)

    def _forage(self, trails: Trails, elite: list[Scored]) -> Iterator[None]:
        problem, rate, idle = self._problem, _MOST_RATE / 2, 0
        for turn in count():
            before = self._leader.score
            ants = yield from self._all_of(problem.construct(trails) for _ in range(problem.ants))
            if self._method.has_local_search:
                self._finish(self._leader.genes)
            elite = _fittest([self._leader, *ants, *elite])
            if self._method.is_genetic and idle % _PATIENCE == _PATIENCE - 1:
                elite = yield from self._generation(elite)
            idle = 0 if self._leader.score < before else idle + 1
            if idle >= _RESTART:
                return
            # While trails lead to gains they are kept; when they do not, they fade sooner.
            rate = min(max(rate * (1.1 if idle else 0.9), _LEAST_RATE), _MOST_RATE)
            trails.evaporate(rate)
            guide = self._leader if turn % 2 else _fittest(ants)[0]
            deposit(trails, problem.choices(guide.genes), rate)


def _fittest(solutions: list[Scored]) -> list[Scored]:
    """One of each score, as copies would soon fill the population."""
    distinct = {each.score: each for each in reversed(solutions)}
    return [distinct[score] for score in sorted(distinct)[:_POPULATION]]
