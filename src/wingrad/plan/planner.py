"""The planner's three questions: the least cost, the least time, and all that lies between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import ceil, floor, inf

import numpy as np

from wingrad.errors import WingradError
from wingrad.plan.catalog import Offer
from wingrad.plan.durations import written
from wingrad.plan.jobs import CPU, Job, Resource
from wingrad.plan.plans import Plan, Terms
from wingrad.plan.schedule.bound import relaxed_bound
from wingrad.plan.schedule.limits import what_binds
from wingrad.plan.schedule.markets import markets
from wingrad.plan.schedule.problem import Schedules
from wingrad.plan.schedule.race import Effort, Progress, Race, entrants_for
from wingrad.plan.search.engine import Search
from wingrad.plan.summary import dollars
from wingrad.plan.validation import departures, violations

_FRONT_POINTS = 8
_NO_HURRY = 1 << 40  # seconds


class InfeasibleError(WingradError):
    """No plan keeps a limit. `nearest` is the best that was found without it."""

    def __init__(self, message: str, nearest: Plan) -> None:
        super().__init__(message)
        self.nearest = nearest


class Planner:
    """`terms` are kept for each question, but for the deadline and the budget."""

    def __init__(
        self,
        jobs: Sequence[Job],
        offers: Sequence[Offer],
        terms: Terms,
        progress: Progress = lambda _: None,
    ) -> None:
        self.jobs, self.offers, self._progress = jobs, offers, progress
        self.terms = replace(terms, deadline_s=None, budget=None)
        self.markets = markets(jobs, offers, terms)

    def cheapest(self, deadline: int | None, effort: Effort) -> Plan:
        race, plan = self._race(effort, deadline_s=deadline or _NO_HURRY)
        if plan is not None:
            return self._checked(replace(plan, terms=replace(plan.terms, deadline_s=deadline)))
        assert deadline is not None
        quickest = self.fastest(None, effort if race.bound == inf else effort.share(0.5))
        if quickest.makespan_s <= deadline:
            terms = replace(self.terms, deadline_s=deadline)
            return self._checked(
                replace(quickest, terms=terms, lower_bound=_safe(race.bound), lower_bound_s=None)
            )
        raise self._too_late(quickest, deadline, is_proven=race.bound == inf)

    def fastest(self, budget: float | None, effort: Effort, deadline: int | None = None) -> Plan:
        """Part of the effort then goes into the least cost for that time."""
        timed, plan = self._race(effort.share(0.7), budget=budget)
        if plan is None:
            plan = self.cheapest(None, effort.share(0.5))
            if budget is not None and plan.cost > budget:
                verdict = (
                    "no plan can keep" if plan.lower_bound > budget else "no plan was found for"
                )
                lowest = f"The lowest cost found is {dollars(plan.cost)}."
                raise InfeasibleError(f"{verdict} the budget of {dollars(budget)}. {lowest}", plan)
        race, thrifty = self._race(effort.share(0.3), deadline_s=plan.makespan_s)
        best = min(filter(None, (plan, thrifty)), key=lambda each: each.cost)
        terms, soonest = replace(self.terms, budget=budget), ceil(timed.bound)
        best = self._checked(
            replace(best, terms=terms, lower_bound=_safe(race.bound), lower_bound_s=soonest)
        )
        if deadline is not None and best.makespan_s > deadline:
            in_time = None if budget is None else self.cheapest(deadline, effort.share(0.5))
            if in_time is None or budget is None or in_time.cost > budget:
                raise self._too_late(best, deadline, soonest > deadline, in_time)
            best = self._checked(replace(in_time, terms=terms, lower_bound_s=soonest))
        return replace(best, terms=replace(terms, deadline_s=deadline))

    def _too_late(
        self, quickest: Plan, deadline: int, is_proven: bool, in_time: Plan | None = None
    ) -> InfeasibleError:
        cause = what_binds(quickest, self.jobs)
        if in_time is not None:
            cause = f"The budget binds: a plan that is in time costs {dollars(in_time.cost)}."
        verdict = "no plan can meet" if is_proven else "no plan was found for"
        within = f" within the budget of {dollars(x)}" if (x := quickest.terms.budget) else ""
        return InfeasibleError(
            f"{verdict} the deadline of {written(deadline)}{within}. The shortest time found is "
            f"{written(quickest.makespan_s)}, for {dollars(quickest.cost)}. {cause}",
            quickest,
        )

    def front(self, effort: Effort, known: Sequence[Plan] = ()) -> list[Plan]:
        """Plans from the fastest to the cheapest, of which none is both faster and cheaper."""
        share = effort.share(1 / _FRONT_POINTS)
        plans = [self.fastest(None, share), self.cheapest(None, share)]
        soonest, latest = sorted(plan.makespan_s for plan in plans)
        # Costs fall most steeply just after the shortest time.
        steps = np.linspace(0, 1, _FRONT_POINTS)[1:-1] ** 1.5
        for deadline in sorted(
            {int(soonest * (latest / soonest) ** step) for step in steps} - {soonest}
        ):
            if (plan := self._race(share, deadline_s=deadline)[1]) is not None:
                plans.append(self._checked(plan))
        front: list[Plan] = []
        for plan in sorted([*plans, *known], key=lambda each: (each.makespan_s, each.cost)):
            if not front or plan.cost < front[-1].cost:
                front.append(plan)
        return front

    def _race(self, effort: Effort, **limits: float | None) -> tuple[Race, Plan | None]:
        self._progress("loading the search, which is compiled on first use")
        compile_search()
        terms = replace(self.terms, **limits)  # type: ignore[arg-type]
        race = Race(self.jobs, self.markets, terms, effort, self._progress)
        return race, race.run()

    def _checked(self, plan: Plan) -> Plan:
        if fault := next(violations(plan), None) or next(
            departures(plan, self.jobs, self.offers), None
        ):
            raise AssertionError(f"the search has made a wrong plan, which is a bug: {fault}")
        return plan


def _safe(bound: float) -> float:
    return floor(bound * 1e6) / 1e6


@cache
def compile_search() -> None:
    """So that no search pays for it. Numba keeps the result on disk."""
    jobs = [Job(name, None, {Resource(CPU, 1): 1}) for name in "ab"]
    offer, terms = Offer("", "", "", "", None, 0, 1, 1.0, False), Terms(deadline_s=1000)
    (entrant,) = entrants_for(jobs, [[offer]], terms)
    relaxed_bound(entrant.setting.instance)
    random = np.random.default_rng(0)
    Search(Schedules(entrant.setting.instance, random), random).run(iterations=5)
