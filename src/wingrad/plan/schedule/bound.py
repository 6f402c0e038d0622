"""What no plan can beat: a linear relaxation, in which a job may be split among its choices.

It keeps the dependencies, the work that a quota's GPUs can do by the deadline, and the boots and
least charges of as many leases as that work needs. It lets jobs pack without gaps.
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from wingrad import extras
from wingrad.plan.schedule.instance import NEVER, NONE, Instance, shared_costs
from wingrad.plan.search.compiled import Array

_LONG_JOBS = 40  # that get rows of their own, as each needs a lease as long as itself
_SAFETY = 1 - 1e-6  # for the solver's tolerances
_HOUR = 3600.0  # the program's unit, which keeps its numbers near 1


class Bound(NamedTuple):
    value: float  # a cost, or seconds where there is no deadline; inf if there is no plan
    scarcity: (
        Array  # of each pool: what one more GPU-second, or for seconds one more GPU, would save
    )


def quick_bound(instance: Instance) -> Bound:
    """Each job on its best choice."""
    jobs, unknown = instance.jobs, np.zeros(len(instance.quotas))
    cost = float(np.minimum.reduceat(shared_costs(instance), jobs["first"]).sum()) * _SAFETY
    if instance.deadline != NEVER:
        return Bound(cost, unknown)
    shortest = np.minimum.reduceat(instance.choices["seconds"], jobs["first"])
    return Bound(inf if cost > instance.budget else float((jobs["head"] + shortest).max()), unknown)


class _Program:
    """Rows of the form `sum(factor * column) >= floor`, over columns that are not negative."""

    def __init__(self) -> None:
        self.width = self.height = 0
        self.entries: list[list[Array]] = []
        self.floors: list[Array] = []

    def columns(self, count: int) -> Array:
        self.width += count
        return np.arange(self.width - count, self.width)

    def rows(self, count: int, floor: Any, *terms: tuple[Any, Any, Any]) -> Array:
        """Each term has rows, columns and factors. A row of None is each in turn."""
        new = np.arange(self.height, self.height + count)
        for row, column, factor in terms:
            self.entries.append(
                list(np.broadcast_arrays(new if row is None else new[row], column, factor))
            )
        self.floors.append(np.broadcast_to(floor, count))
        self.height += count
        return new

    def minimise(self, costs: Array, seconds: float) -> tuple[float, Array] | None:
        """The optimum and each row's dual. None if the time ran out."""
        highspy = extras.require("highspy", "plan", "the planner")
        solver = highspy.Highs()
        for option in (("output_flag", False), ("time_limit", float(seconds))):
            solver.setOptionValue(*option)
        rows, columns, factors = map(np.concatenate, zip(*self.entries, strict=True))
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(self.height))
        solver.addVars(self.width, np.zeros(self.width), np.full(self.width, inf))
        solver.changeColsCost(self.width, np.arange(self.width), costs)
        limits = np.concatenate(self.floors), np.full(self.height, inf)
        solver.addRows(self.height, *limits, len(order), starts, columns[order], factors[order])
        solver.run()
        if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return inf, np.zeros(self.height)
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        return solver.getObjectiveValue(), np.array(solver.getSolution().row_dual)


def relaxed_bound(instance: Instance, seconds: float = inf) -> Bound:
    quick, program = quick_bound(instance), _Program()
    if quick.value == inf or seconds <= 0:
        return quick
    choices, kinds, boot = instance.choices, instance.kinds, instance.boot / _HOUR
    taken, end = program.columns(len(choices)), program.columns(1)
    work, leases, paid = (program.columns(len(kinds)) for _ in range(3))
    program.rows(len(instance.jobs), 1, (choices["job"], taken, 1))
    area = choices["seconds"] / _HOUR * choices["share"] / kinds["capacity"][choices["kind"]]
    program.rows(len(kinds), 0, (None, work, 1), (choices["kind"], taken, -area))
    program.rows(len(kinds), 0, (None, paid, 1), (None, work, -1), (None, leases, -boot))
    program.rows(len(kinds), 0, (None, paid, 1), (None, leases, -_billed(instance, 1)))
    limited, usable = np.flatnonzero(kinds["pool"] != NONE), _usable_gpus(instance)
    held = kinds["pool"][limited], work[limited], -kinds["gpus"][limited]
    quotas = program.rows(len(usable), usable * boot, (None, end, usable), held)
    _add_long_jobs(program, instance, taken, leases, paid)
    if len(instance.links) or instance.deadline == NEVER:
        _add_dependencies(program, instance, taken, end)
    costs, prices = np.zeros(program.width), kinds["price"] * _HOUR
    if instance.deadline == NEVER:
        costs[end] = _HOUR
        if instance.budget < inf:
            program.rows(1, -instance.budget, (0, paid, -prices))
    else:
        costs[paid], deadline = prices, instance.deadline / _HOUR
        program.rows(1, -deadline, (None, end, -1))
        program.rows(len(kinds), 0, (None, leases, deadline - boot), (None, work, -1))
    if (solved := program.minimise(costs, seconds)) is None:
        return quick
    return Bound(max(solved[0] * _SAFETY, quick.value), solved[1][quotas].clip(min=0) / _HOUR)


def _billed(instance: Instance, seconds: Any) -> Any:
    steps = -(-(seconds + instance.boot) // instance.step)
    return np.maximum(steps * instance.step, instance.minimum) / _HOUR


def _usable_gpus(instance: Instance) -> Array:
    """Of a quota of 12, machines of 8 can use only 8."""
    kinds, pools = instance.kinds, range(len(instance.quotas))
    steps = np.array(
        [np.gcd.reduce(kinds["gpus"][kinds["pool"] == pool]) or 1 for pool in pools], int
    )
    return np.asarray(instance.quotas // steps * steps)


def _add_long_jobs(
    program: _Program, instance: Instance, taken: Array, leases: Array, paid: Array
) -> None:
    jobs, choices, count = instance.jobs, instance.choices, len(instance.kinds)
    shortest = np.minimum.reduceat(choices["seconds"], jobs["first"])
    for job in np.argsort(-shortest, kind="stable")[:_LONG_JOBS]:
        own = slice(jobs[job]["first"], jobs[job]["last"])
        kinds, charges = choices["kind"][own], _billed(instance, choices["seconds"][own])
        program.rows(count, 0, (None, leases, 1), (kinds, taken[own], -1))
        program.rows(count, 0, (None, paid, 1), (kinds, taken[own], -charges))


def _add_dependencies(program: _Program, instance: Instance, taken: Array, end: Array) -> None:
    jobs, choices = instance.jobs, instance.choices
    starts, ends = program.columns(len(jobs)), program.columns(len(jobs))
    program.rows(len(jobs), instance.boot / _HOUR, (None, starts, 1))
    running = choices["job"], taken, -choices["seconds"] / _HOUR
    program.rows(len(jobs), 0, (None, ends, 1), (None, starts, -1), running)
    program.rows(len(jobs), 0, (None, end, 1), (None, ends, -1))
    owners = np.repeat(np.arange(len(jobs)), jobs["beyond"] - jobs["before"])
    is_earlier = instance.links < owners
    earlier, later = instance.links[is_earlier], owners[is_earlier]
    program.rows(len(later), 0, (None, starts[later], 1), (None, ends[earlier], -1))
