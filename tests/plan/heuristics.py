"""HEFT and min-min for rented machines, to measure the search against.

In their cost-aware forms, a job takes the place where the bill grows least, plus a weight on the
time of its end, among the places that leave time for what comes after it. Each is run with many
weights, in every region, and keeps its best plan.
"""

from dataclasses import replace

import numba
import numpy as np

from wingrad.plan.schedule.board import ORDER, clear
from wingrad.plan.schedule.building import Taste, best_place, label_of, put
from wingrad.plan.schedule.instance import NEVER, shared_costs
from wingrad.plan.schedule.problem import Schedules
from wingrad.plan.schedule.race import entrants_for
from wingrad.plan.schedule.result import plan_of
from wingrad.plan.search.trails import UNUSED

WEIGHTS = [0.0, *np.logspace(-4, 3, 8)]  # times the mean price of a job's second


def heft(problem, taste):
    """By upward rank, from each job's mean runtime."""
    jobs, choices, links = problem.instance.jobs, problem.instance.choices, problem.instance.links
    ranks = np.add.reduceat(choices["seconds"], jobs["first"]) / (jobs["last"] - jobs["first"])
    for job in reversed(range(len(jobs))):
        ranks[job] += ranks[links[jobs[job]["after"] : jobs[job]["beyond"]]].max(initial=0)
    return problem.built(-ranks, taste, np.full(len(jobs), UNUSED))


def min_min(problem, taste):
    return _min_min(problem.instance, problem.board, taste, np.zeros(1, np.uint64))


@numba.njit
def _min_min(instance, board, taste, state):
    count = len(instance.jobs)
    genes, unmet = np.empty((3, count), np.int64), instance.jobs["after"] - instance.jobs["before"]
    clear(instance, board)
    for position in range(count):
        least, job, choice, lease = np.inf, 0, 0, 0
        for other in np.flatnonzero(unmet == 0):
            found = best_place(instance, board, other, taste, state)
            if found[0] < least:
                least, job, choice, lease = found[0], other, found[1], found[2]
        genes[ORDER, position], unmet[job] = job, -1
        put(instance, board, genes, job, choice, label_of(board, lease, job))
        for later in instance.links[instance.jobs[job]["after"] : instance.jobs[job]["beyond"]]:
            unmet[later] -= 1
    return genes


def plans_by(rule, jobs, markets, terms, weights=WEIGHTS):
    """Those that keep the deadline, if there is one."""
    for entrant in entrants_for(jobs, markets, terms):
        instance = entrant.setting.instance
        problem = Schedules(instance, np.random.default_rng(0))
        price = shared_costs(instance).sum() / instance.choices["seconds"].sum()
        for weight in weights:
            genes = rule(problem, Taste(myopia=1.0, haste=float(weight * price), scarcity=0.0))
            plan = plan_of(genes, entrant.setting, jobs, terms)
            if plan.makespan_s <= (terms.deadline_s or NEVER):
                yield plan


def hefts_makespan(jobs, markets, terms):
    """Of plain HEFT, which takes the earliest end at any price."""
    plans = plans_by(heft, jobs, markets, replace(terms, deadline_s=None), weights=[1e9])
    return min(plan.makespan_s for plan in plans)
