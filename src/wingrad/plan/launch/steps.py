"""A plan without its clock. Real jobs run early or late, so each waits for others."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from hashlib import sha256
from typing import NamedTuple

from wingrad.errors import FileError, WingradError
from wingrad.plan.jobs import CPU, Resource
from wingrad.plan.plans import Lease, Plan, Run
from wingrad.plan.validation import violations


class Step(NamedTuple):
    job: Run
    follows: list[str]  # the jobs that must have left its GPUs or vCPUs, however they ended


class Rental(NamedTuple):
    lease: Lease
    steps: list[Step]  # which start in this order
    follows: list[str]  # the leases that must have given back its part of the quota
    # A lease that the plan starts later than it could would otherwise idle later on. It pauses for
    # so many seconds, or until that job has ended, which shows that all runs ahead of the plan.
    pause: tuple[int, str] | None


def rentals_of(plan: Plan, source: str) -> list[Rental]:
    try:
        fault = next(violations(plan), None)
    except WingradError as error:
        fault = str(error)
    if fault:
        raise FileError(f"{source} is no valid plan: {fault}")
    for job in plan.jobs:
        if not job.run or "\0" in job.run + job.name:
            raise FileError(
                f"{source}: job {job.name!r} has no command; give it `run:`, and plan again"
            )
    earlier: dict[str, list[str]] = {}
    for name, most in plan.terms.quota.items():
        held = sorted((x for x in plan.leases if x.accelerator == name), key=lambda x: x.start_s)
        earlier.update(
            _handovers(
                (x.id, x.start_s, x.end_s, Fraction(x.gpus * x.num_nodes, most)) for x in held
            )
        )
    jobs, rentals, boot = plan.by_lease(), [], plan.terms.boot_s
    job_ends, lease_ends = (
        {x.name: x.end_s for x in plan.jobs},
        {x.id: x.end_s for x in plan.leases},
    )
    for lease in plan.leases:
        first, follows = jobs[lease.id][0], earlier.get(lease.id, [])
        waits = [*(job_ends[name] for name in first.after), *(lease_ends[x] for x in follows)]
        seconds, pause = first.start_s - boot - max(waits, default=0), None
        if seconds > 0:
            meanwhile = [x for x in plan.jobs if x.start_s < first.start_s <= x.end_s]
            pause = (seconds, min(meanwhile, key=lambda x: x.end_s).name) if meanwhile else None
        rentals.append(Rental(lease, list(_steps(lease, jobs[lease.id])), follows, pause))
    return rentals


def keys_of(rentals: Iterable[Rental], reruns: Mapping[str, int]) -> dict[str, str]:
    """For each job a digest of its name, its command, its reruns and all that it depends on.

    A finished job is known by it, so that a new plan keeps what is done, and a change runs again.
    """
    keys: dict[str, str] = {}
    jobs = (step.job for rental in rentals for step in rental.steps)
    for job in sorted(jobs, key=lambda each: each.start_s):
        again = [f"rerun {reruns[job.name]}"] if job.name in reruns else []
        needs = sorted(keys[name] for name in job.after)
        keys[job.name] = digest(job.name, job.run or "", *needs, *again)
    return keys


def _steps(lease: Lease, jobs: list[Run]) -> Iterator[Step]:
    def share(job: Run) -> Fraction:
        name, amount, _ = Resource.of(job.resource)
        return Fraction(amount, lease.vcpus if name == CPU else lease.gpus)

    earlier = dict(_handovers((job.name, job.start_s, job.end_s, share(job)) for job in jobs))
    on_gpu: dict[int, str] = {}
    for job in jobs:
        holders = [on_gpu[gpu] for gpu in job.gpu_ids if gpu in on_gpu]
        on_gpu.update(dict.fromkeys(job.gpu_ids, job.name))
        yield Step(job, sorted({*earlier[job.name], *holders}))


def _handovers(spans: Iterable[tuple[str, int, int, Fraction]]) -> Iterator[tuple[str, list[str]]]:
    """For each user of a share of one whole, by their starts: those whom it takes over from."""
    pieces: list[tuple[int, Fraction, str | None]] = [(0, Fraction(1), None)]  # free from, by whom
    for name, start, end, share in spans:
        givers, missing = [], share
        while missing:
            piece = max((each for each in pieces if each[0] <= start), key=lambda each: each[0])
            free_from, size, giver = pieces.pop(pieces.index(piece))
            if size > missing:
                pieces.append((free_from, size - missing, giver))
            missing -= min(size, missing)
            givers += [] if giver is None else [giver]
        pieces.append((end, share, name))
        yield name, givers


def digest(*texts: str) -> str:
    return sha256(ascii(texts).encode()).hexdigest()[:16]


def file_name(name: str) -> str:
    """The name itself where that is safe in a path and in a script, and else what is safe of it."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-")[:80]
    return safe if safe and safe == name else f"{safe}_{digest(name)[:8]}"
