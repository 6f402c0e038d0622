"""A plan, the terms on which it was made, and its file. Times are seconds from its start."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil, exp
from pathlib import Path
from typing import Any

from wingrad import extras
from wingrad.atomic import FileKind, atomic_write
from wingrad.errors import FileError
from wingrad.plan.files import read_text

FORMAT_VERSION = 1
PLAN = FileKind.matching(
    "a plan that Wingrad wrote", rb'\{\s*"format": \d+,\s*"cost": [^,]+,\s*"lower_bound": '
)


@dataclass(frozen=True)
class Terms:
    """With a deadline the cost is least, and otherwise the time."""

    deadline_s: int | None = None
    budget: float | None = None
    quota: dict[str, int] = field(default_factory=dict)
    boot_s: int = 180
    billing_s: int = 1
    minimum_s: int = 60
    interruptions_per_hour: float | None = None  # of a spot machine; None rents none
    restart_s: int = 600
    any_region: bool = False

    def billed(self, seconds: float) -> int:
        return max(ceil(seconds / self.billing_s) * self.billing_s, self.minimum_s)

    def spot_slowdown(self, nodes: int) -> float:
        """Each interruption of any machine costs a restart, which may be interrupted itself."""
        return exp(min((self.interruptions_per_hour or 0) * nodes * self.restart_s / 3600, 10))


@dataclass(frozen=True)
class Lease:
    """`num_nodes` machines, from the start of their billing. Their price is for all of them."""

    id: str
    instance_type: str
    region: str
    price_per_hour: float
    start_s: int
    end_s: int
    cloud: str
    zone: str
    accelerator: str | None
    gpus: int  # of each machine, like `vcpus`
    vcpus: int
    num_nodes: int
    spot: bool

    def cost(self, terms: Terms) -> float:
        return self.price_per_hour * terms.billed(self.end_s - self.start_s) / 3600


@dataclass(frozen=True)
class Run:
    name: str
    lease: str
    resource: str
    start_s: int
    end_s: int
    gpu_ids: list[int]
    after: list[str]
    run: str | None


@dataclass(frozen=True)
class Plan:
    cost: float
    lower_bound: float  # on the cost of any plan that meets the deadline, or else this one's time
    makespan_s: int
    lower_bound_s: int | None  # on the time of any plan within the budget, where that was the aim
    one_machine_a_job: float  # the cost of the same resources, rented for each job apart
    terms: Terms
    leases: list[Lease]
    jobs: list[Run]  # by their start

    def by_lease(self) -> dict[str, list[Run]]:
        found: dict[str, list[Run]] = {lease.id: [] for lease in self.leases}
        for run in sorted(self.jobs, key=lambda each: each.start_s):
            found[run.lease].append(run)
        return found


def write_json(path: str | Path, content: Mapping[str, Any], kind: FileKind) -> None:
    with atomic_write(path, kind) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_plan(path: str) -> Plan:
    pydantic = extras.require("pydantic", "plan", "the planner")
    remedy = "make one with `wingrad plan jobs.yaml -o plan.json`"
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is no plan, as it is not JSON ({error}); {remedy}") from None
    if not isinstance(content, dict) or "format" not in content:
        raise FileError(f"{path} is no plan; {remedy}")
    if content["format"] != FORMAT_VERSION:
        raise FileError(f"{path} has the format {content['format']!r}; upgrade Wingrad to read it")
    try:
        plan: Plan = pydantic.TypeAdapter(Plan).validate_python(content)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FileError(f"{path} is no whole plan, at {place}: {first['msg']}; {remedy}") from None
    return plan
