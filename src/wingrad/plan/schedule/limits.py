"""Why the fastest plan is no faster."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.plan.durations import written
from wingrad.plan.jobs import Job
from wingrad.plan.plans import Plan

_MOST_NAMED = 8


def what_binds(plan: Plan, jobs: Sequence[Job]) -> str:
    """The longest chain of jobs if that is the whole time, and otherwise the busiest quotas."""
    runs, boot = {run.name: run for run in plan.jobs}, plan.terms.boot_s
    ends: dict[str, int] = {}
    for job in jobs:
        seconds = runs[job.name].end_s - runs[job.name].start_s
        ends[job.name] = max((ends[name] for name in job.after), default=boot) + seconds
    chain = [max(ends, key=ends.__getitem__)]
    while runs[chain[0]].after:
        chain.insert(0, max(runs[chain[0]].after, key=ends.__getitem__))
    named = [f"{name!r} on {runs[name].resource}" for name in chain]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED - 2 : -1] = [f"{len(named) - _MOST_NAMED + 1} more"]
    path = f"{written(boot)} to boot, then {', then '.join(named)}"
    held = {
        name: sum(
            x.gpus * x.num_nodes * (x.end_s - x.start_s)
            for x in plan.leases
            if x.accelerator == name
        )
        for name in plan.terms.quota
    }
    if ends[chain[-1]] == plan.makespan_s or not any(held.values()):
        return f"The critical path binds: {path}."
    use = {
        name: held[name] / max(most, 1) / plan.makespan_s for name, most in plan.terms.quota.items()
    }
    quotas = (
        f"{most} {name} (in use for {use[name]:.0%} of the time)"
        for name, most in plan.terms.quota.items()
        if use[name] >= max(use.values()) / 2
    )
    shortest = written(ends[chain[-1]])
    return f"The quota binds: {', '.join(quotas)}. The critical path takes only {shortest}."
