"""The few machines, in the few regions, that a cheapest plan could use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

from wingrad.errors import ArgumentError
from wingrad.plan.catalog import Offer
from wingrad.plan.jobs import CPU, Job, Resource
from wingrad.plan.plans import Terms

Market = list[Offer]  # that one plan may combine


def share_of(resource: Resource, offer: Offer, terms: Terms) -> Fraction | None:
    """Of each machine, if it fits. A job on GPUs takes the same share of the vCPUs."""
    name, amount, nodes = resource
    whole = offer.vcpus if name == CPU else offer.gpus * (name == offer.accelerator)
    is_allowed = offer.gpus * nodes <= terms.quota.get(offer.accelerator or "", offer.gpus * nodes)
    return Fraction(amount, whole) if amount <= whole and is_allowed else None


class _Needs:
    def __init__(self, jobs: Sequence[Job], terms: Terms) -> None:
        self.terms = terms
        self.resources = {resource for job in jobs for resource in job.runtimes}
        self.accelerators = {resource.accelerator for resource in self.resources}
        amounts = ([r.amount for r in job.runtimes if r.accelerator == CPU] for job in jobs)
        self.vcpus = sum(max(each, default=0) for each in amounts)  # of which more are of no use
        self._fits: dict[object, bool] = {}

    def can_use(self, offer: Offer) -> bool:
        is_allowed = not offer.is_spot or self.terms.interruptions_per_hour is not None
        shape = offer.accelerator, offer.gpus, offer.vcpus
        if shape not in self._fits:
            self._fits[shape] = any(share_of(r, offer, self.terms) for r in self.resources)
        return is_allowed and self._fits[shape]

    def can_replace(self, new: Offer, old: Offer) -> bool:
        """In any plan, at no higher cost."""
        if new.price > old.price or new.is_spot != old.is_spot:
            return False
        has_same_gpus = (new.accelerator, new.gpus) == (old.accelerator, old.gpus)
        if old.accelerator in self.accelerators:  # a job's vCPUs then count as a share
            return has_same_gpus and (not self.vcpus or new.vcpus >= old.vcpus)
        is_unlimited = new.accelerator not in self.terms.quota
        return (has_same_gpus or is_unlimited) and new.vcpus >= min(old.vcpus, self.vcpus)

    def undominated(self, offers: Iterable[Offer]) -> Market:
        kept: Market = []
        for offer in sorted(offers, key=lambda each: (each.price, -each.vcpus)):
            if not any(self.can_replace(other, offer) for other in kept):
                kept.append(offer)
        return kept

    def covers(self, new: Market, old: Market) -> bool:
        return all(any(self.can_replace(a, b) for a in new) for b in old)


def markets(jobs: Sequence[Job], offers: Sequence[Offer], terms: Terms) -> list[Market]:
    """Those that can run every job, but for any to which another is at least equal."""
    needs, by_region = _Needs(jobs, terms), defaultdict(list)
    for offer in offers:
        by_region[None if terms.any_region else (offer.cloud, offer.region)].append(offer)
    choices = {frozenset(job.runtimes): job for job in reversed(jobs)}
    kept: list[Market] = []
    possible: set[Resource] = set()
    for listed in by_region.values():
        market = needs.undominated(filter(needs.can_use, listed))
        served = {r for r in needs.resources if any(share_of(r, each, terms) for each in market)}
        possible |= served
        is_whole = not any(map(served.isdisjoint, choices))
        if is_whole and not any(needs.covers(other, market) for other in kept):
            kept = [*(other for other in kept if not needs.covers(market, other)), market]
    for resources, job in choices.items():
        if possible.isdisjoint(resources):
            raise ArgumentError(
                f"job {job.name!r} needs {' or '.join(map(str, job.runtimes))}, "
                + _why_none(job, offers, terms)
            )
    if not kept:
        raise ArgumentError("no one region has machines for all the jobs; allow --any-region")
    return kept


def _why_none(job: Job, offers: Sequence[Offer], terms: Terms) -> str:
    unlimited = replace(terms, quota={})
    if any(share_of(resource, each, unlimited) for resource in job.runtimes for each in offers):
        return "and no machine has that within the quota"
    if {r.accelerator for r in job.runtimes} & {CPU, *(each.accelerator for each in offers)}:
        return 'and no machine has so many; a job that spans machines is written like "V100:8x2"'
    return "which --region or --instance-type rules out"
