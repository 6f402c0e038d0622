"""From the best genes to leases and runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wingrad.plan.jobs import CPU, Job
from wingrad.plan.plans import Lease, Plan, Run, Terms
from wingrad.plan.schedule.board import CHOICE, Board, lay_out
from wingrad.plan.schedule.instance import Setting
from wingrad.plan.search.compiled import Array


def plan_of(genes: Array, setting: Setting, jobs: Sequence[Job], terms: Terms) -> Plan:
    """Its bounds are left at 0."""
    instance = setting.instance
    board = Board.of(instance)
    lay_out(instance, board, genes, np.empty(len(jobs), np.int64))
    found, leases = board.leases[: board.counts[0]["leases"]], dict[int, Lease]()
    for number in np.argsort(found["start"], kind="stable").tolist():
        offer, nodes = setting.rented[found[number]["kind"]]
        leases[number] = Lease(
            f"l{len(leases)}",
            offer.instance_type,
            offer.region,
            round(offer.price * nodes, 10),
            int(found[number]["start"]) - terms.boot_s,
            int(found[number]["end"]),
            *(offer.cloud, offer.zone, offer.accelerator, offer.gpus, offer.vcpus),
            nodes,
            offer.is_spot,
        )
    runs, busy_until = [], {number: [0] * lease.gpus for number, lease in leases.items()}
    for index in np.argsort(board.runs["start"], kind="stable"):
        (start, end, number), job = board.runs[index].tolist(), jobs[index]
        resource = setting.resources[instance.choices[genes[CHOICE, index]]["resource"]]
        free = [gpu for gpu, time in enumerate(busy_until[number]) if time <= start]
        gpus = free[: 0 if resource.accelerator == CPU else resource.amount]
        for gpu in gpus:
            busy_until[number][gpu] = end
        place = leases[number].id, str(resource), start, end, gpus
        runs.append(Run(job.name, *place, list(job.after), job.run))
    cost = round(sum(lease.cost(terms) for lease in leases.values()), 9)
    makespan, apart = max(run.end_s for run in runs), _apart(genes, setting, terms)
    return Plan(cost, 0.0, makespan, None, apart, terms, list(leases.values()), runs)


def _apart(genes: Array, setting: Setting, terms: Terms) -> float:
    choices, kinds = setting.instance.choices, setting.instance.kinds
    billed = np.vectorize(terms.billed)(choices["seconds"] + terms.boot_s)
    is_same = choices["resource"] == choices["resource"][genes[CHOICE]][choices["job"]]
    costs = np.where(is_same, billed * kinds["price"][choices["kind"]], np.inf)
    return round(float(np.minimum.reduceat(costs, setting.instance.jobs["first"]).sum()), 6)
