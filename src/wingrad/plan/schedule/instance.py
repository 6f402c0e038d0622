"""The jobs and one market as arrays of records, which compiled code can read.

A kind is what one lease rents: so many machines of one offer. A choice is one way to run a job: a
resource on a kind. A pool is the GPUs of one quota.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, lcm
from typing import Any, NamedTuple

import numpy as np

from wingrad.plan.catalog import Offer
from wingrad.plan.jobs import Job, Resource
from wingrad.plan.plans import Terms
from wingrad.plan.schedule.markets import Market, share_of
from wingrad.plan.search.compiled import Array

NEVER = 1 << 50  # seconds
NONE = -1


def records(count: int, integers: str, floats: str = "") -> Array:
    fields = [
        (n, kind) for names, kind in ((integers, "i8"), (floats, "f8")) for n in names.split()
    ]
    return np.zeros(count, np.dtype(fields))


class Instance(NamedTuple):
    # Its choices are `first` to `last`. In `links`, its predecessors begin at `before`, and its
    # successors at `after`, and those end at `beyond`. `head` and `tail` are the least times that
    # must pass before and after it.
    jobs: Array
    links: Array
    choices: Array  # `share` is in units of the kind's `capacity`
    kinds: Array  # `price` is for a second, and `scarcity` what its GPUs are worth beyond that
    quotas: Array
    boot: int
    step: int
    minimum: int
    deadline: int  # NEVER where the time is to be least
    budget: float
    ceiling: float  # more than any sensible plan costs


class Links(NamedTuple):
    """What all markets have in common."""

    jobs: Array
    links: Array
    resources: list[Resource]
    options: Array

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> Links:
        numbers = {job.name: number for number, job in enumerate(jobs)}
        successors: list[list[int]] = [[] for _ in jobs]
        for number, job in enumerate(jobs):
            for name in job.after:
                successors[numbers[name]].append(number)
        table, links = records(len(jobs), "first last before after beyond head tail"), list[int]()
        for row, job, later in zip(table, jobs, successors, strict=True):
            row["before"], row["after"] = len(links), len(links) + len(job.after)
            links += [*(numbers[name] for name in job.after), *later]
            row["beyond"] = len(links)
        resources = {r: i for i, r in enumerate(sorted({r for job in jobs for r in job.runtimes}))}
        options = [
            (i, resources[r], t) for i, job in enumerate(jobs) for r, t in job.runtimes.items()
        ]
        return cls(table, np.array(links, np.int64), list(resources), np.array(options, np.int64))


class Setting(NamedTuple):
    """An instance, and what its numbers stand for."""

    instance: Instance
    rented: list[tuple[Offer, int]]  # for each kind: with the number of machines
    resources: list[Resource]
    pools: list[str]


def setting_for(common: Links, market: Market, terms: Terms) -> Setting:
    rented, parts, rows = list[tuple[Offer, int]](), [], []
    pools = sorted({offer.accelerator or "" for offer in market} & terms.quota.keys())
    for nodes in sorted({resource.nodes for resource in common.resources}):
        for offer in market:
            fitting = ((i, r) for i, r in enumerate(common.resources) if r.nodes == nodes)
            shares = {i: share for i, r in fitting if (share := share_of(r, offer, terms))}
            if not shares:
                continue
            capacity = lcm(*(share.denominator for share in shares.values()))
            slowdown = terms.spot_slowdown(nodes) if offer.is_spot else 1
            for resource, share in shares.items():
                parts.append(
                    _choices(common.options, resource, len(rented), int(share * capacity), slowdown)
                )
            pool = pools.index(offer.accelerator) if offer.accelerator in pools else NONE
            rows.append((capacity, pool, offer.gpus * nodes, offer.price * nodes / 3600, 0))
            rented.append((offer, nodes))
    kinds = np.array(rows, records(0, "capacity pool gpus", "price scarcity").dtype)
    choices, jobs = np.concatenate(parts), common.jobs.copy()
    choices = choices[np.lexsort((choices["kind"], choices["job"]))]
    _index(jobs, choices)
    _add_paths(
        jobs, common.links, np.minimum.reduceat(choices["seconds"], jobs["first"]), terms.boot_s
    )
    longest = terms.billed(terms.boot_s + int(choices["seconds"].max())) + terms.billing_s
    instance = Instance(
        jobs,
        common.links,
        choices,
        kinds,
        np.array([terms.quota[name] for name in pools], np.int64),
        terms.boot_s,
        terms.billing_s,
        terms.minimum_s,
        NEVER if terms.deadline_s is None else terms.deadline_s,
        inf if terms.budget is None else float(terms.budget),
        float(4 * len(jobs) * kinds["price"].max() * longest),
    )
    return Setting(instance, rented, common.resources, pools)


def _choices(options: Array, resource: int, kind: int, share: int, slowdown: float) -> Array:
    own = options[options[:, 1] == resource]
    choices = records(len(own), "job kind resource share seconds")
    values: dict[str, Any] = {"job": own[:, 0], "kind": kind, "resource": resource, "share": share}
    for name, value in (values | {"seconds": np.ceil(own[:, 2] * slowdown)}).items():
        choices[name] = value
    return choices


def _index(jobs: Array, choices: Array) -> None:
    jobs["first"] = np.searchsorted(choices["job"], np.arange(len(jobs)))
    jobs["last"] = np.append(jobs["first"][1:], len(choices))


def _add_paths(jobs: Array, links: Array, shortest: Array, boot: int) -> None:
    heads, tails = jobs["head"], jobs["tail"]
    heads[:] = boot
    for job in np.flatnonzero(jobs["before"] < jobs["after"]):
        earlier = links[jobs[job]["before"] : jobs[job]["after"]]
        heads[job] = (heads[earlier] + shortest[earlier]).max()
    for job in np.flatnonzero(jobs["after"] < jobs["beyond"])[::-1]:
        later = links[jobs[job]["after"] : jobs[job]["beyond"]]
        tails[job] = (tails[later] + shortest[later]).max()


def in_time(instance: Instance) -> Instance | None:
    """Without the choices that are too slow for the deadline. None if that leaves a job none."""
    jobs, choices = instance.jobs.copy(), instance.choices
    least = (jobs["head"] + jobs["tail"])[choices["job"]] + choices["seconds"]
    choices = choices[least <= instance.deadline]
    _index(jobs, choices)
    is_whole = (jobs["first"] < jobs["last"]).all()
    return (
        instance._replace(jobs=jobs, choices=choices, kinds=instance.kinds.copy())
        if is_whole
        else None
    )


def shared_costs(instance: Instance) -> Array:
    """Of each choice, if its lease wasted nothing."""
    choices, kinds = instance.choices, instance.kinds[instance.choices["kind"]]
    return np.asarray(kinds["price"] * choices["seconds"] * choices["share"] / kinds["capacity"])
