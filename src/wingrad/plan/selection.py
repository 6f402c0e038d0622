"""Fitting the names that a user gives to those of the catalogs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from wingrad.errors import ArgumentError
from wingrad.plan.catalog import Offer
from wingrad.plan.jobs import CPU, Job, Workload
from wingrad.text import nearest


def matching(offers: Sequence[Offer], regions: Sequence[str], types: Sequence[str]) -> list[Offer]:
    """A pattern may have `*`. That of a region may also be `cloud/region`, or a cloud."""
    names_of: Callable[[Offer], tuple[str, ...]]
    for patterns, what, names_of in (
        (regions, "region", lambda x: (x.region, f"{x.cloud}/{x.region}", x.cloud)),
        (types, "instance type", lambda x: (x.instance_type,)),
    ):
        known, kept = {name for offer in offers for name in names_of(offer)}, set[str]()
        for pattern in patterns:
            if not (found := {n for n in known if fnmatchcase(n.casefold(), pattern.casefold())}):
                raise ArgumentError(
                    f"the catalogs have no {what} {pattern!r}; {nearest(pattern, known)}"
                )
            kept |= found
        offers = [each for each in offers if not patterns or kept.intersection(names_of(each))]
    return list(offers)


def spelt_as_in(offers: Sequence[Offer], workload: Workload) -> Workload:
    """With the catalogs' capitals in each accelerator's name. One that they lack is an error."""
    known = {name.casefold(): name for name in {x.accelerator or CPU for x in offers} | {CPU}}

    def spelt(name: str, user: str) -> str:
        if name.casefold() not in known:
            raise ArgumentError(
                f"{user} names {name!r}, which no catalog has with a price; "
                f"{nearest(name, known.values())}"
            )
        return known[name.casefold()]

    def respelt(job: Job) -> Job:
        user = f"job {job.name!r}"
        runtimes = {
            r._replace(accelerator=spelt(r.accelerator, user)): t for r, t in job.runtimes.items()
        }
        return replace(job, runtimes=runtimes)

    quota = {spelt(name, "the quota"): count for name, count in workload.quota.items()}
    return Workload(list(map(respelt, workload.jobs)), workload.deadline, quota)
