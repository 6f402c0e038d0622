"""Searching all markets at once. Each round drops the worse half, and any that cannot win."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, inf, log2
from typing import NamedTuple

import numpy as np

from wingrad.plan.durations import written
from wingrad.plan.jobs import Job
from wingrad.plan.plans import Plan, Terms
from wingrad.plan.schedule.bound import Bound, quick_bound, relaxed_bound
from wingrad.plan.schedule.instance import NEVER, NONE, Links, Setting, in_time, setting_for
from wingrad.plan.schedule.markets import Market
from wingrad.plan.schedule.problem import Schedules
from wingrad.plan.schedule.result import plan_of
from wingrad.plan.search.engine import GAACOA, Method, Search
from wingrad.plan.summary import dollars

_BOUNDS_SHARE = 0.25  # of the time, at most
_HEATS_SHARE = 0.35  # of the rest, for all rounds but the last
_GLANCES = 6  # starts that are tried in each market at first
_REPORT_SECONDS = 0.2
_OPTIMAL = 1 + 2e-5  # times the bound, at which the search ends

Progress = Callable[[str], object]


class Effort(NamedTuple):
    """A search ends at whichever limit comes first. Without one on time, a seed repeats it."""

    seconds: float = 10.0
    iterations: float = inf
    seed: int = 0
    method: Method = GAACOA

    def share(self, fraction: float) -> Effort:
        return self._replace(seconds=self.seconds * fraction)


@dataclass
class Entrant:
    setting: Setting
    bound: Bound
    search: Search | None = None

    @property
    def score(self) -> float:
        return self.search.best.score if self.search else inf

    @property
    def value(self) -> float:
        """The score, or inf while its best breaks a limit."""
        instance = self.setting.instance
        limit = NEVER if instance.deadline == NEVER else instance.ceiling
        return self.score if self.score < limit else inf


def entrants_for(jobs: Sequence[Job], markets: Sequence[Market], terms: Terms) -> list[Entrant]:
    common, found = Links.of(jobs), []
    for setting in (setting_for(common, market, terms) for market in markets):
        if (instance := in_time(setting.instance)) is not None:
            found.append(Entrant(setting._replace(instance=instance), quick_bound(instance)))
    return sorted(found, key=lambda each: each.bound.value)


class Race:
    def __init__(
        self,
        jobs: Sequence[Job],
        markets: Sequence[Market],
        terms: Terms,
        effort: Effort,
        progress: Progress,
    ) -> None:
        self._jobs, self._markets, self._terms = jobs, markets, terms
        self._effort, self._progress = effort, progress
        self.entrants: list[Entrant] = []

    @property
    def bound(self) -> float:
        """On any plan in any market."""
        return min((each.bound.value for each in self.entrants), default=inf)

    @property
    def _best(self) -> float:
        return min((each.value for each in self.entrants), default=inf)

    def run(self) -> Plan | None:
        start, seconds = time.monotonic(), self._effort.seconds
        self.entrants = entrants_for(self._jobs, self._markets, self._terms)
        for entrant in self.entrants:
            has_time = time.monotonic() < start + seconds / 2 or self._best == inf
            if entrant.bound.value < self._best and has_time:
                self._enter(entrant, start + _BOUNDS_SHARE * seconds - time.monotonic())
        running = [each for each in self.entrants if each.search]
        rounds = ceil(log2(len(running) or 1))
        heat = _HEATS_SHARE * max(start + seconds - time.monotonic(), 0) / max(rounds, 1)
        for number in range(1, rounds + 1):
            running = [each for each in running if each.bound.value <= self._best] or running
            for entrant in running if running[1:] else ():
                iterations = _HEATS_SHARE * self._effort.iterations * number / rounds
                self._advance(entrant, time.monotonic() + heat / len(running), iterations)
            running = sorted(running, key=lambda each: each.score)[: ceil(len(running) / 2)]
        if not running:
            return None
        self._advance(running[0], start + seconds, self._effort.iterations)
        return self._plan(min(self.entrants, key=lambda each: each.value))

    def _enter(self, entrant: Entrant, seconds: float) -> None:
        instance = entrant.setting.instance
        entrant.bound = relaxed_bound(instance, seconds)
        if entrant.bound.value >= self._best:
            return
        if instance.deadline != NEVER:
            for kind in instance.kinds:
                if kind["pool"] != NONE:
                    kind["scarcity"] = entrant.bound.scarcity[kind["pool"]] * kind["gpus"]
        random = np.random.default_rng(self._effort.seed)
        entrant.search = Search(Schedules(instance, random), random, self._effort.method)
        for _ in range(_GLANCES):
            entrant.search.run(until=0)

    def _advance(self, entrant: Entrant, until: float, iterations: float) -> None:
        assert entrant.search is not None
        search, enough = entrant.search, entrant.bound.value * _OPTIMAL
        while (
            time.monotonic() < until and search.iterations < iterations and entrant.score > enough
        ):
            search.run(min(until, time.monotonic() + _REPORT_SECONDS), iterations, enough)
            form = written if self._terms.deadline_s is None else dollars
            so_far = (
                f"{form(self._best)}, and the bound {form(self.bound)}"
                if self._best < inf
                else "none"
            )
            self._progress(f"iteration {search.iterations:,}: the best so far is {so_far}")

    def _plan(self, winner: Entrant) -> Plan | None:
        if winner.search is None or winner.value == inf:
            return None
        plan = plan_of(winner.search.best.genes, winner.setting, self._jobs, self._terms)
        if self._terms.deadline_s is None:
            return replace(plan, lower_bound_s=ceil(self.bound))
        return replace(plan, lower_bound=floor(self.bound * 1e6) / 1e6)
