"""Workloads to judge the planner on: public traces and workflows, and small random ones."""

import json
from dataclasses import replace
from math import ceil, inf

import numpy as np

from wingrad.plan.catalog import Offer
from wingrad.plan.jobs import Job, Resource, in_order
from wingrad.plan.planner import Planner
from wingrad.plan.plans import Terms
from wingrad.plan.schedule.race import Effort


def gavel(folder, count=None):
    """The 100 jobs of the makespan trace, or `count` drawn from them."""
    speeds = json.loads((folder / "simulation_throughputs.json").read_text())
    rows = [
        line.split("\t") for line in (folder / "minimize_makespan.trace").read_text().splitlines()
    ]
    if count:
        rows = [rows[i] for i in np.random.default_rng(0).integers(len(rows), size=count)]
    jobs = []
    for number, (kind, _, _, _, _, steps, gpus, *_) in enumerate(rows):
        rates = {
            gpu: speeds[gpu][repr((kind, int(gpus)))]["null"] for gpu in ("k80", "p100", "v100")
        }
        runtimes = {
            Resource(gpu.upper(), int(gpus)): ceil(int(steps) / rate)
            for gpu, rate in rates.items()
            if rate
        }
        jobs.append(Job(f"j{number}", None, runtimes))
    return jobs


def workflow(path):
    """Each task takes one vCPU for 60 times its recorded time."""
    content = json.loads(path.read_text())["workflow"]
    seconds = {task["id"]: task["runtimeInSeconds"] for task in content["execution"]["tasks"]}
    return in_order(
        [
            Job(
                task["id"],
                None,
                {Resource("cpu", 1): max(ceil(60 * seconds[task["id"]]), 1)},
                task["parents"],
            )
            for task in content["specification"]["tasks"]
        ]
    )


def named(data, name):
    if name.startswith("gavel-"):
        count = int(name.removeprefix("gavel-"))
        return gavel(data / "gavel", None if count == 100 else count)
    (path,) = (data / "workflows").glob(f"{name}-*.json")
    return workflow(path)


def small(seed, count=None):
    """Jobs, offers and terms without a deadline, with every feature of the model now and then."""
    random = np.random.default_rng(seed)
    shapes = [
        (None, 0, 4, 0.17),
        ("T4", 1, 4, 0.5),
        ("T4", 4, 16, 1.9),
        ("V100", 1, 8, 2.6),
        ("V100", 2, 16, 4.6),
    ]
    offers = [
        Offer(
            "cloud",
            "here",
            "",
            f"m{number}",
            name,
            gpus,
            vcpus,
            round(price * random.uniform(0.8, 1.3), 3),
            False,
        )
        for number, (name, gpus, vcpus, price) in enumerate(shapes)
    ]
    is_spot = random.random() < 0.25
    offers += [offers[3]._replace(price=round(offers[3].price * 0.7, 3), is_spot=True)] * is_spot
    jobs, density = [], random.choice([0, 0.15, 0.35])
    count = count or int(random.integers(6, 10))
    for number in range(count):
        work, width = random.uniform(10, 120), int(random.choice([1, 1, 1, 2]))
        minutes = {("V100", width): work, ("T4", width): work * random.uniform(1.5, 5)}
        if (draw := random.random()) < 0.15:
            minutes = {("cpu", int(random.choice([2, 4]))): work}
        elif draw < 0.25:
            minutes["V100", 2, 2] = work * width / 3
        after = [job.name for job in jobs if random.random() < density * min(8 / count, 1)]
        jobs.append(
            Job(
                f"j{number}",
                "true",
                {Resource(*r): 60 * ceil(t) for r, t in minutes.items()},
                after,
            )
        )
    terms = Terms(
        quota={"V100": int(random.choice([2, 4])), "T4": int(random.choice([4, 5, 8]))},
        boot_s=int(random.choice([60, 180, 600])),
        billing_s=int(random.choice([1, 60, 3600])),
        interruptions_per_hour=0.5 if is_spot else None,
    )
    return jobs, offers, terms


def small_question(seed):
    """With a deadline that can be met, and that mostly binds."""
    planner = Planner(*small(seed))
    soonest = planner.fastest(None, Effort(inf, iterations=20)).makespan_s
    slack = np.random.default_rng(seed).choice([1.05, 1.2, 1.5, 2.5])
    return planner, replace(planner.terms, deadline_s=60 * ceil(soonest * slack / 60))
