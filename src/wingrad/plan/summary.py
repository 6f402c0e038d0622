"""A plan in words, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from wingrad.plan.durations import written
from wingrad.plan.plans import Lease, Plan

Table = list[dict[str, str]]


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def _above(value: float, bound: float | None, best: str) -> str:
    if not bound:
        return f"with no bound on the {best} possible"
    if value <= bound * (1 + 2e-5) + 2e-6:  # the bound's own margin for rounding
        return f"the {best} possible"
    return f"at most {ceil((value / bound - 1) * 1000) / 10:g}% above the {best} possible"


def verdict(plan: Plan) -> list[str]:
    terms, time, cost = plan.terms, written(plan.makespan_s), dollars(plan.cost)
    if plan.lower_bound_s is None:
        limit = (
            "" if terms.deadline_s is None else f", for a deadline of {written(terms.deadline_s)}"
        )
        lines = [
            f"Cost {cost}: {_above(plan.cost, plan.lower_bound, 'cheapest')}.",
            f"Time {time}{limit}.",
        ]
    else:
        limit = "" if terms.budget is None else f" of a budget of {dollars(terms.budget)}"
        lines = [
            f"Time {time}: {_above(plan.makespan_s, plan.lower_bound_s, 'shortest')}.",
            f"Cost {cost}{limit}: {_above(plan.cost, plan.lower_bound, 'cheapest')} for that time.",
        ]
    saving = 1 - plan.cost / (plan.one_machine_a_job or plan.cost)
    dearer = f"costs {-saving:.1%} more{', within the quota' * bool(terms.quota)}"
    outcome = f"saves {abs(saving):.1%}" if saving > -5e-4 else dearer
    lines.append(
        f"One machine a job would cost {dollars(plan.one_machine_a_job)}; this plan {outcome}."
    )
    if any(lease.spot for lease in plan.leases):
        lines.append(
            f"Times on spot machines are means, for {terms.interruptions_per_hour:g} interruptions "
            f"an hour that lose {written(terms.restart_s)} each."
        )
    return lines


def machine(lease: Lease) -> str:
    has = f"{lease.accelerator}:{lease.gpus}" if lease.gpus else f"cpu:{lease.vcpus}"
    return (
        f"{lease.num_nodes} x " * (lease.num_nodes > 1)
        + f"{lease.instance_type} ({has}{', spot' * lease.spot})"
    )


def lease_table(plan: Plan) -> Table:
    jobs = plan.by_lease()
    return [
        {
            "lease": x.id,
            "machine": machine(x),
            "region": f"{x.cloud}/{x.region}",
            "from": written(x.start_s),
            "to": written(x.end_s),
            "jobs": str(len(jobs[x.id])),
            "cost": dollars(x.cost(plan.terms)),
        }
        for x in plan.leases
    ]


def job_table(plan: Plan) -> Table:
    return [
        {
            "job": x.name,
            "lease": x.lease,
            "resource": x.resource,
            "from": written(x.start_s),
            "to": written(x.end_s),
        }
        for x in plan.jobs
    ]


def front_table(front: Sequence[Plan]) -> Table:
    return [
        {
            "time": written(x.makespan_s),
            "cost": dollars(x.cost),
            "at least": dollars(x.lower_bound),
            "leases": str(len(x.leases)),
        }
        for x in front
    ]
