"""Scheduling, in the form that the search engine takes.

A job has two rows of pheromone: one for its choice and label, and one for its place in the order.
"""

from __future__ import annotations

from math import inf

import numpy as np

from wingrad.plan.schedule import building, moves
from wingrad.plan.schedule.annealing import Walk, advance
from wingrad.plan.schedule.board import CHOICE, LABEL, ORDER, Board, lay_out
from wingrad.plan.schedule.building import Taste
from wingrad.plan.schedule.instance import NEVER, Instance, shared_costs
from wingrad.plan.search.compiled import Array, stream
from wingrad.plan.search.trails import UNUSED, Trails

_REMEMBERED = 4
_STRETCH_TRIALS_A_JOB, _STRETCH_PLACINGS = 100, 500_000  # at most; the latter take some 20 ms
_ANTS_SHARE = 0.04  # of a stretch
_MOST_TRIALS_A_JOB = 3000
_HEAT = 0.3  # of the longest walk, in costs of a mean job


class Schedules:
    ants = 3

    def __init__(self, instance: Instance, random: np.random.Generator) -> None:
        self.instance, self.board = instance, Board.of(instance)
        self._random, self._state = random, stream(random)
        self._count = count = len(instance.jobs)
        self._scratch = np.empty((2, 3, count), np.int64)
        affordable = _STRETCH_PLACINGS // (count + len(instance.links)) + 2
        self._stretch = min(_STRETCH_TRIALS_A_JOB * count, affordable)
        self._walk: Walk | None = None
        self._walked = 0
        self._everyone = np.arange(count)
        choices, first = instance.choices, instance.jobs["first"]
        gpus = instance.kinds["gpus"].clip(min=1) / instance.kinds["capacity"]
        self._widths = np.minimum.reduceat(choices["share"] * gpus[choices["kind"]], first)
        self._ranks = np.minimum.reduceat(choices["seconds"], first) + instance.jobs["tail"]
        self._job_cost = float(np.minimum.reduceat(shared_costs(instance), first).mean())
        self._job_seconds = float((self._ranks - instance.jobs["tail"]).mean())

    def new_trails(self) -> Trails:
        choices = np.full((2 * self._count, _REMEMBERED), UNUSED)
        return Trails.over(choices, floor=min(0.5 / self._count, 0.05))

    def choices(self, genes: Array) -> Array:
        places = genes[CHOICE] * self._count + genes[LABEL]
        return np.concatenate([places, np.argsort(genes[ORDER])])[None]

    def score(self, genes: Array) -> float:
        return lay_out(self.instance, self.board, genes, self._scratch[1, 0])

    def create(self) -> Array:
        return self.built(self._priorities(), self._taste(), np.full(self._count, UNUSED))

    def construct(self, trails: Trails) -> Array:
        followed = np.empty(2 * self._count, np.int64)
        building.follow_all(trails, self._state, followed)
        places, positions = np.split(followed, 2)
        keys = np.where(positions == UNUSED, np.argsort(np.argsort(self._priorities())), positions)
        return self.built(keys + self._random.random(self._count), self._taste(), places)

    def built(self, keys: Array, taste: Taste, places: Array) -> Array:
        genes = np.empty((3, self._count), np.int64)
        wanted = np.argsort(keys, kind="stable")
        building.respect_dependencies(self.instance, wanted, genes[ORDER], *self._scratch[0, :2])
        building.assign(self.instance, self.board, genes, places, taste, self._state)
        return genes

    def _priorities(self) -> Array:
        """The longest paths first, or the widest jobs, which later find no gap."""
        random = self._random
        blurred = np.log(self._ranks) + random.choice((0, 0, 0.05, 0.5)) * random.normal(
            size=self._count
        )
        return np.asarray(-blurred - random.choice((0, 1, 100)) * np.log(self._widths))

    def _taste(self) -> Taste:
        random = self._random
        haste = self._job_cost / self._job_seconds * 10 ** random.uniform(-6, 1)
        if self.instance.deadline == NEVER and random.random() < 0.5:
            haste *= 1e6
        myopia = random.choice((0.0, 1.0, random.random(), 10 ** random.uniform(-3, -1)))
        scarcity = random.choice((0.0, 0.97, random.uniform(0.7, 1)))
        return Taste(float(myopia), haste, float(scarcity), float(random.choice((0, 0, 0.02, 0.3))))

    def cross(self, first: Array, second: Array) -> Array:
        """Of the first, the start of its order and some whole leases; the rest of the second."""
        start = first[ORDER, : self._random.integers(self._count + 1)]
        is_left = np.ones(self._count, bool)
        is_left[start] = False
        is_kept = self._random.random(self._count) < self._random.random()
        child = np.where(is_kept[first[LABEL]], first, second)
        child[ORDER] = np.concatenate([start, second[ORDER, is_left[second[ORDER]]]])
        return child

    def mutate(self, genes: Array) -> Array:
        mutant = genes.copy()
        for _ in range(self._random.geometric(0.5)):
            moves.change(self.instance, mutant, self._everyone, self._state)
        return mutant

    def improve(self, genes: Array, best: Array | None) -> Array:
        """An ant gets a short descent. The best goes on with a long walk, each twice the last."""
        improved = genes.copy()
        if genes is not best:
            trials = int(self._stretch * _ANTS_SHARE) + 2
            walk, first, last = Walk(self._by_start(genes), trials, 0.0, inf), 0, trials
        else:
            if self._walk is None or self._walked >= self._walk.trials:
                self._walk, self._walked = self._next_walk(genes), 0
            walk, first = self._walk, self._walked
            last = self._walked = min(first + self._stretch, walk.trials)
        advance(self.instance, self.board, walk, first, last, improved, self._state, self._scratch)
        return improved

    def _next_walk(self, genes: Array) -> Walk:
        """The longer it is, the more it can risk."""
        longest, random = _MOST_TRIALS_A_JOB * self._count, self._random
        trials = (
            2 * self._walk.trials if self._walk and self._walk.trials < longest else self._stretch
        )
        trials = min(trials, longest)
        scale = self._job_seconds if self.instance.deadline == NEVER else self._job_cost
        heat = scale * _HEAT * trials / longest * random.uniform(0.5, 1)
        fine = self._job_cost / self._job_seconds * 2 ** random.uniform(-0.3, 2)
        return Walk(self._by_start(genes), trials, heat, fine)

    def _by_start(self, genes: Array) -> Array:
        """Neighbours in the order are then neighbours in time, if that loses nothing."""
        before, other = self.score(genes), genes.copy()
        other[ORDER] = np.argsort(self.board.runs["start"], kind="stable")
        return (
            other if self._random.random() < 0.5 and self.score(other) <= before else genes.copy()
        )
