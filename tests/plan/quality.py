"""Measures the planner's search, and prints the tables of docs/performance.md.

    python tests/plan/quality.py tours|parts|optima|traces [--data FOLDER] [--only NAME]

FOLDER has tsplib/, gavel/, workflows/ and prices/. Each search has one core.
"""

import argparse
import multiprocessing
import os
import resource
import time
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean

import exact
import heuristics
import numpy as np
import tsplib
import workloads

from wingrad.plan.catalog import read_catalogs
from wingrad.plan.planner import InfeasibleError, Planner
from wingrad.plan.plans import Terms
from wingrad.plan.schedule.race import Effort
from wingrad.plan.search.engine import GAACOA, Method, Search
from wingrad.plan.search.tsp import Tours

SEEDS = range(3)
GENETIC, COLONY = Method(is_colony=False), Method(is_genetic=False)
METHODS = {"GAACOA": GAACOA, "genetic": GENETIC, "colony": COLONY}


def take_a_core(cores):
    os.sched_setaffinity(0, {cores.get()})


def on_all_cores(function, tasks):
    cores = multiprocessing.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with multiprocessing.Pool(len(os.sched_getaffinity(0)), take_a_core, (cores,)) as pool:
        return dict(zip(tasks, pool.starmap(function, tasks, chunksize=1), strict=True))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def tour(folder, name, method, seconds, seed):
    """The gap, and the iteration of the last gain. At the optimum there is no need to go on."""
    optimum, random = tsplib.optima(folder)[name], np.random.default_rng(seed)
    search = Search(Tours(tsplib.distances(folder / f"{name}.tsp"), random), random, method)
    search.run(until=0)
    best = search.run(time.monotonic() + seconds, enough=optimum)
    return best.score / optimum - 1, search.converged_at


def tours(data, only):
    folder = data / "tsplib"
    sizes = {
        name: len(tsplib.distances(folder / f"{name}.tsp"))
        for name in only or tsplib.optima(folder)
    }
    limits = {
        name: 10 if sizes[name] <= 200 else 60
        for name in sorted(sizes, key=sizes.get, reverse=True)
    }
    tasks = [
        (folder, name, GAACOA, limit, seed) for name, limit in limits.items() for seed in SEEDS
    ]
    found = on_all_cores(tour, tasks)
    header("instance", "seconds", "mean gap", "worst gap")
    for name, limit in limits.items():
        gaps = [gap for task, (gap, _) in found.items() if task[1] == name]
        row(name, limit, f"{mean(gaps):.3%}", f"{max(gaps):.3%}")


def parts(data, only):
    names = only or ["eil76", "kroA200", "pcb442", "rat783", "pr1002"]
    methods = METHODS | {
        f"{label}, no local search": method._replace(has_local_search=False)
        for label, method in METHODS.items()
    }
    found = on_all_cores(
        tour, list(product([data / "tsplib"], names, methods.values(), [5], SEEDS))
    )
    header("method", *names)
    for label, method in methods.items():
        means = (
            np.mean([found[data / "tsplib", name, method, 5, s] for s in SEEDS], 0)
            for name in names
        )
        row(label, *(f"{gap:.2%} ({turns:,.0f})" for gap, turns in means))


def against_the_optimum(seed):
    planner, terms = workloads.small_question(seed)
    optimum, is_proven = exact.solve(planner.jobs, planner.offers, terms, 600)
    assert is_proven, f"CP-SAT has not proven instance {seed}"
    plan = planner.cheapest(terms.deadline_s, Effort(1))
    print(seed, len(plan.jobs), optimum, plan.cost, plan.lower_bound, flush=True)
    return plan.cost / optimum - 1, plan.lower_bound / optimum


def optima(data, only):
    found = on_all_cores(against_the_optimum, [(int(seed),) for seed in only or range(30)])
    gaps, bounds = np.array(list(found.values())).T
    print(f"gap: mean {gaps.mean():.3%}, worst {gaps.max():.3%}, least {gaps.min():.3%}")
    print(f"lower bound over optimum: mean {bounds.mean():.3f}, highest {bounds.max():.6f}")


@cache
def merged_catalogs(data):
    return read_catalogs([str(path) for path in sorted((data / "prices").glob("*.csv"))])


def costs_of_all(data, name, slack, billing):
    jobs = workloads.named(data, name)
    terms = Terms(quota=dict.fromkeys(("V100", "P100", "K80"), 16), billing_s=billing)
    planner, seconds = Planner(jobs, merged_catalogs(data), terms), 60 if len(jobs) > 100 else 10
    deadline = int(slack * heuristics.hefts_makespan(jobs, planner.markets, terms))
    terms, plans = replace(terms, deadline_s=deadline), {}
    for label, method in METHODS.items():
        effort = Effort(seconds, method=method._replace(has_local_search=method is GAACOA))
        try:
            plans[label] = [planner.cheapest(deadline, effort)]
        except InfeasibleError:
            plans[label] = []
    (ours,) = plans["GAACOA"]
    for label, rule in (("min-min", heuristics.min_min), ("HEFT", heuristics.heft)):
        plans[label] = list(heuristics.plans_by(rule, jobs, planner.markets, terms))
    costs = {
        label: min((plan.cost for plan in found), default=None) for label, found in plans.items()
    }
    # CP-SAT is told the best region, and starts from the heuristics' best plan there.
    place = ours.leases[0].cloud, ours.leases[0].region
    (market,) = (each for each in planner.markets if (each[0].cloud, each[0].region) == place)
    local = [
        p
        for p in plans["min-min"] + plans["HEFT"]
        if (p.leases[0].cloud, p.leases[0].region) == place
    ]
    hint = min(local or plans["genetic"], key=lambda plan: plan.cost)
    found, _ = exact.solve(jobs, market, terms, seconds * (3 if len(jobs) <= 100 else 1), hint)
    costs["CP-SAT"] = min(found or hint.cost, hint.cost)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(name, slack, billing, ours.lower_bound, costs, f"{memory} MiB", flush=True)
    return costs, ours.lower_bound


def traces(data, only):
    names = only or ["gavel-1000", "gavel-100", "montage", "srasearch", "bacass"]
    found = on_all_cores(costs_of_all, list(product([data], names, (1.2, 2, 4), (1, 3600))))
    rivals = ["genetic", "colony", "min-min", "HEFT", "CP-SAT"]
    header("jobs", "mean cost", "over the bound", *rivals)
    for name in [*names, "all"]:
        cases = [each for task, each in found.items() if name in (task[1], "all")]
        cells = []
        for rival in rivals:
            ratios = [costs[rival] / costs["GAACOA"] for costs, _ in cases if costs[rival]]
            missed = f" ({len(cases) - len(ratios)} late)" * (len(ratios) < len(cases))
            cells.append(f"{geometric_mean(ratios or [1]) - 1:+.2%}{missed}")
        gap = geometric_mean(costs["GAACOA"] / bound for costs, bound in cases) - 1
        row(name, f"${mean(costs['GAACOA'] for costs, _ in cases):,.3f}", f"{gap:.2%}", *cells)
    for (_, *case), (costs, _) in found.items():
        for rival in rivals:
            if costs[rival] and costs[rival] < costs["GAACOA"] * (1 - 1e-5):
                print("loses", *case, f"to {rival} by {costs['GAACOA'] / costs[rival] - 1:.3%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    tables = {each.__name__: each for each in (tours, parts, optima, traces)}
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[3] / "shared" / "data")
    parser.add_argument("--only", action="append", help="an instance's name; repeatable")
    given = parser.parse_args()
    tables[given.table](given.data, given.only)
