"""The planner's problem for CP-SAT, written from the manual's rules and not from the search.

It runs in a process of its own, as OR-Tools and highspy each bring a HiGHS.
"""

import pickle
import subprocess
import sys
from collections import defaultdict
from math import ceil, gcd, lcm
from types import SimpleNamespace

SCALE = 1e5  # prices become integers


def solve(jobs, offers, terms, seconds, hint=None):
    """The least cost found or None, and whether that is proven. With a hint, leases are limited."""
    question = pickle.dumps((jobs, offers, terms, seconds, hint))
    done = subprocess.run(
        [sys.executable, __file__], input=question, stdout=subprocess.PIPE, check=True
    )
    return pickle.loads(done.stdout)


def ways(job, offer, nodes, terms):
    """Each resource of a job that fits on a lease, with its seconds and its part of a machine."""
    whole = lcm(offer.gpus or 1, offer.vcpus)
    for resource, seconds in job.runtimes.items():
        has = {offer.accelerator: offer.gpus, "cpu": offer.vcpus}.get(resource.accelerator, 0)
        if resource.amount <= has and resource.nodes == nodes:
            slowdown = terms.spot_slowdown(nodes) if offer.is_spot else 1
            yield resource, ceil(seconds * slowdown), whole * resource.amount // has


class Model:
    def __init__(self, jobs, offers, terms, hint):
        from ortools.sat.python import cp_model

        self.model, self.terms, self.hint = cp_model.CpModel(), terms, hint
        kinds = [
            (offer, nodes)
            for nodes in sorted({r.nodes for job in jobs for r in job.runtimes})
            for offer in offers
            if offer.gpus * nodes <= terms.quota.get(offer.accelerator, 10**6)
        ]
        times = [t for job in jobs for kind in kinds for _, t, _ in ways(job, *kind, terms)]
        # If all times are whole minutes, so are those of some cheapest plan.
        steps = terms.billing_s if terms.billing_s > 1 else 0
        self.unit = gcd(*times, terms.boot_s, terms.minimum_s, steps)
        self.horizon, self.boot = terms.deadline_s // self.unit, terms.boot_s // self.unit
        self.hinted = {run.name: run for run in hint.jobs} if hint else {}
        self.starts = {job.name: self.time(self.hinted.get(job.name), "start_s") for job in jobs}
        self.ends = {job.name: self.time(self.hinted.get(job.name), "end_s") for job in jobs}
        self.taken, self.held, self.costs = defaultdict(list), defaultdict(list), []
        for kind in kinds:
            self.add_kind(*kind, [job for job in jobs if any(ways(job, *kind, terms))])
        for job in jobs:
            self.model.add_exactly_one(flag for flag, _ in self.taken[job.name])
            length = sum(flag * seconds for flag, seconds in self.taken[job.name])
            self.model.add(self.ends[job.name] == self.starts[job.name] + length)
            for name in job.after:
                self.model.add(self.ends[name] <= self.starts[job.name])
        for name, most in terms.quota.items():
            if self.held[name]:
                self.model.add_cumulative(*zip(*self.held[name], strict=True), most)
        self.model.minimize(sum(self.costs))

    def variable(self, most, hint):
        made = self.model.new_int_var(0, most, "")
        if self.hint:
            self.model.add_hint(made, hint)
        return made

    def time(self, hinted, field):
        return self.variable(self.horizon, getattr(hinted, field, 0) // self.unit)

    def add_kind(self, offer, nodes, jobs):
        if not self.hint:  # a lease is named after its first job, so no two solutions are the same
            for first in range(len(jobs)):
                self.add_lease(offer, nodes, jobs[first:], None)
            return
        same = offer.instance_type, offer.accelerator, offer.gpus, nodes
        known = [
            x
            for x in self.hint.leases
            if (x.instance_type, x.accelerator, x.gpus, x.num_nodes) == same
        ]
        at_once = self.terms.quota.get(offer.accelerator, 0) // (offer.gpus * nodes or 1)
        count = min(at_once or ceil(len(jobs) / offer.vcpus), len(jobs))
        for lease in known + [None] * (count - len(known)):
            self.add_lease(offer, nodes, jobs, lease)

    def add_lease(self, offer, nodes, jobs, known):
        model, unit, terms = self.model, self.unit, self.terms
        lasts = known.end_s - known.start_s if known else 0
        start, end = self.time(known, "start_s"), self.time(known, "end_s")
        length, is_used = (
            self.time(SimpleNamespace(s=lasts), "s"),
            self.variable(1, known is not None),
        )
        span = model.new_optional_interval_var(start, length, end, is_used, "")
        self.held[offer.accelerator].append((span, offer.gpus * nodes))
        runs, area, whole = [], 0, lcm(offer.gpus or 1, offer.vcpus)
        for job in jobs:
            flags, run = [], self.hinted.get(job.name)
            for resource, seconds, part in ways(job, offer, nodes, terms):
                is_hinted = known is not None and (run.lease, run.resource) == (
                    known.id,
                    str(resource),
                )
                flag, time = self.variable(1, is_hinted), seconds // unit
                model.add_implication(flag, is_used)
                model.add(self.starts[job.name] >= start + self.boot).only_enforce_if(flag)
                model.add(self.ends[job.name] <= end).only_enforce_if(flag)
                model.add(length >= (self.boot + time) * flag)
                runs.append(
                    (
                        model.new_optional_fixed_size_interval_var(
                            self.starts[job.name], time, flag, ""
                        ),
                        part,
                    )
                )
                self.taken[job.name].append((flag, time))
                area += flag * time * part
                flags.append(flag)
            if job is jobs[0] and not self.hint:
                model.add(sum(flags) == is_used)
        model.add_cumulative(*zip(*runs, strict=True), whole)
        model.add(whole * length >= whole * self.boot * is_used + area)
        step, billed = max(terms.billing_s // unit, 1), terms.billed(lasts) // unit if known else 0
        steps = self.variable(self.horizon // step + 1, ceil(lasts / unit / step))
        paid = self.variable(self.horizon + step + terms.minimum_s, billed)
        model.add(step * steps >= length)
        model.add(paid >= step * steps)
        model.add(paid >= terms.minimum_s // unit * is_used)
        self.costs.append(round(offer.price * nodes * SCALE) * paid)


def main():
    from ortools.sat.python import cp_model

    jobs, offers, terms, seconds, hint = pickle.load(sys.stdin.buffer)
    built, solver = Model(jobs, offers, terms, hint), cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = 8  # with fewer, it leaves out its neighbourhood searches
    status = solver.solve(built.model)
    assert status != cp_model.MODEL_INVALID, built.model.validate()
    is_found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    cost = solver.objective_value * built.unit / 3600 / SCALE if is_found else None
    pickle.dump((cost, status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)), sys.stdout.buffer)


if __name__ == "__main__":
    main()
