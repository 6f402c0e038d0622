"""The check that every plan passes before it is shown or run. It shares no code with the search."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from math import ceil, isclose

from wingrad.plan.catalog import Offer
from wingrad.plan.jobs import CPU, Job, Resource
from wingrad.plan.plans import Lease, Plan, Run


def violations(plan: Plan) -> Iterator[str]:
    """What is wrong with a plan in itself."""
    leases, runs = {each.id: each for each in plan.leases}, {each.name: each for each in plan.jobs}
    if len(leases) < len(plan.leases) or len(runs) < len(plan.jobs) or not runs:
        yield "it must have jobs, and each job and lease once"
    on_lease = defaultdict(list)
    for run in plan.jobs:
        on_lease[run.lease].append(run)
        if run.lease not in leases:
            yield f"job {run.name!r} is on {run.lease!r}, which is no lease"
        for name in run.after:
            if name not in runs or runs[name].end_s > run.start_s:
                yield f"job {run.name!r} starts before {name!r} has ended"
    for lease in plan.leases:
        yield from _on_lease(lease, on_lease[lease.id], plan.terms.boot_s)
    yield from _of_terms(plan)


def _on_lease(lease: Lease, runs: Sequence[Run], boot: int) -> Iterator[str]:
    shares, by_gpu = [], defaultdict(list)
    for run in runs:
        name, amount, nodes = Resource.of(run.resource)
        whole = lease.vcpus if name == CPU else lease.gpus * (name == lease.accelerator)
        if amount > whole or nodes != lease.num_nodes:
            yield f"job {run.name!r} needs {run.resource}, which {lease.id} does not have"
            continue
        if not 0 <= lease.start_s <= run.start_s - boot < run.end_s - boot <= lease.end_s - boot:
            yield f"job {run.name!r} runs while {lease.id} is not up"
        if len(set(run.gpu_ids) & set(range(lease.gpus))) != amount * (name != CPU):
            yield f"job {run.name!r} does not have its GPUs"
        shares.append((run.start_s, run.end_s, Fraction(amount, whole)))
        for gpu in run.gpu_ids:
            by_gpu[gpu].append((run.start_s, run.end_s, 1))
    if not runs:
        yield f"{lease.id} has no job"
    if peak(shares) > 1 or any(peak(each) > 1 for each in by_gpu.values()):
        yield f"{lease.id} has more jobs at once than it can hold"


def _of_terms(plan: Plan) -> Iterator[str]:
    terms = plan.terms
    if min(terms.billing_s - 1, terms.boot_s, terms.minimum_s) < 0:
        yield "its terms have a time that is too short"
        return
    for name, most in terms.quota.items():
        held = (x for x in plan.leases if x.accelerator == name)
        if peak((x.start_s, x.end_s, x.gpus * x.num_nodes) for x in held) > most:
            yield f"it holds more than {most} {name} at once"
    if not terms.any_region and len({(x.cloud, x.region) for x in plan.leases}) > 1:
        yield "it spans regions"
    if terms.interruptions_per_hour is None and any(lease.spot for lease in plan.leases):
        yield "it rents spot machines"
    if plan.makespan_s != max((run.end_s for run in plan.jobs), default=0):
        yield "its makespan is not the end of its last job"
    if terms.deadline_s is not None and plan.makespan_s > terms.deadline_s:
        yield "it misses the deadline"
    if not isclose(plan.cost, sum(lease.cost(terms) for lease in plan.leases), abs_tol=1e-6):
        yield "its cost is not that of its leases"
    if terms.budget is not None and plan.cost > terms.budget + 1e-6:
        yield "it exceeds the budget"
    if plan.lower_bound > plan.cost or (plan.lower_bound_s or 0) > plan.makespan_s:
        yield "it beats its lower bound"


def departures(plan: Plan, jobs: Sequence[Job], offers: Sequence[Offer]) -> Iterator[str]:
    """Where a plan is not true to the jobs and the prices that it was made from."""
    leases, runs = {each.id: each for each in plan.leases}, {each.name: each for each in plan.jobs}
    if runs.keys() != {job.name for job in jobs}:
        yield "it has other jobs"
        return
    for job in jobs:
        run = runs[job.name]
        lease, seconds = leases[run.lease], job.runtimes.get(Resource.of(run.resource), 0)
        slowdown = plan.terms.spot_slowdown(lease.num_nodes) if lease.spot else 1
        if not seconds or run.end_s - run.start_s != ceil(seconds * slowdown):
            yield f"job {job.name!r} does not have its runtime"
        if (run.run, run.after) != (job.run, list(job.after)):
            yield f"job {job.name!r} has another command or other dependencies"
    prices = {offer._replace(price=0): offer.price for offer in offers}
    for x in plan.leases:
        key = Offer(
            x.cloud, x.region, x.zone, x.instance_type, x.accelerator, x.gpus, x.vcpus, 0, x.spot
        )
        if not isclose(prices.get(key, -1) * x.num_nodes, x.price_per_hour):
            yield f"{x.id} is not in the catalog at that price"


def peak(spans: Iterable[tuple[int, int, Fraction | int]]) -> Fraction | int:
    """The most that is in use at once. What ends at a moment is free for what starts at it."""
    steps = sorted(
        step for start, end, amount in spans for step in ((start, amount), (end, -amount))
    )
    return max(accumulate(change for _, change in steps), default=0)
