"""A batch of jobs, and the YAML file that describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.plan.durations import seconds_in
from wingrad.plan.yamls import read_yaml
from wingrad.text import nearest

MOST_JOBS = 10_000
CPU = "cpu"
_NOTHING = (None, "", "~", "null")
_RESOURCE = re.compile(r"([^\s:]+)\s*(?::\s*([0-9]{1,4})\s*(?:[xX]\s*([0-9]{1,4}))?)?")


class Resource(NamedTuple):
    """So many GPUs of a kind, or vCPUs, on each of `nodes` machines."""

    accelerator: str
    amount: int
    nodes: int = 1

    @classmethod
    def of(cls, text: str) -> Resource:
        match = _RESOURCE.fullmatch(text.strip())
        if not match or not int(match[2] or 1) or not int(match[3] or 1):
            raise ArgumentError(
                f'{text!r} is no resource; write it like "T4:1", "V100:8x2" or "cpu:4"'
            )
        name = CPU if match[1].lower() == CPU else match[1]
        return cls(name, int(match[2] or 1), int(match[3] or 1))

    def __str__(self) -> str:
        return f"{self.accelerator}:{self.amount}" + f"x{self.nodes}" * (self.nodes > 1)


@dataclass(frozen=True)
class Job:
    name: str
    run: str | None  # a job without a command can be planned, but not launched
    runtimes: Mapping[Resource, int]
    after: Sequence[str] = ()


@dataclass(frozen=True)
class Workload:
    jobs: Sequence[Job]  # each after those that it depends on
    deadline: int | None = None
    quota: Mapping[str, int] = field(default_factory=dict)


def read_workload(path: str) -> Workload:
    content = read_yaml(path)
    content = {"jobs": content} if isinstance(content, list) else content  # as --estimate prints
    try:
        fields = _fields(content, "the file", ("deadline", "format", "jobs", "quota"))
        if fields.get("format", "1") != "1":
            raise ArgumentError(f"it has the format {fields['format']}; upgrade Wingrad to read it")
        if not isinstance(listed := fields.get("jobs"), list) or not listed:
            raise ArgumentError("it needs `jobs:` with a list of at least one job")
        if len(listed) > MOST_JOBS:
            raise ArgumentError(f"it has {len(listed):,} jobs, and the limit is {MOST_JOBS:,}")
        deadline = fields.get("deadline")
        names = [each.get("name") for each in listed if isinstance(each, dict)]
        nothing = [each for each in _NOTHING if not each or each not in names]
        return Workload(
            in_order([_job(each, number, nothing) for number, each in enumerate(listed, start=1)]),
            None if deadline is None else seconds_in(deadline, "the deadline"),
            quota_in(fields.get("quota", {})),
        )
    except WingradError as error:
        raise FileError(f"{path}: {error}") from None


def _fields(
    content: Any, what: str, known: Sequence[str], nothing: Sequence[object] = _NOTHING
) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ArgumentError(f"{what} must have keys such as {', '.join(known)}, each with a colon")
    for key in content:
        if key not in known:
            raise ArgumentError(f"{what} has the unknown key {key!r}; {nearest(str(key), known)}")
    return {key: value for key, value in content.items() if value not in nothing}


def quota_in(content: Any) -> dict[str, int]:
    if not isinstance(content, dict):
        raise ArgumentError("the quota must be like {V100: 8, T4: 16}")
    for name, count in content.items():
        if sum(str(each).casefold() == str(name).casefold() for each in content) > 1:
            raise ArgumentError(f"the quota of {name!r} is given twice")
        if str(name).lower() == CPU:
            raise ArgumentError("a quota counts GPUs; there is none for machines without them")
        if not re.fullmatch("[0-9]{1,9}", str(count)):
            raise ArgumentError(f"the quota of {name!r} must be a count of GPUs, as in {{V100: 8}}")
    return {str(name): int(count) for name, count in content.items()}


def _job(content: Any, number: int, nothing: Sequence[object]) -> Job:
    name = content.get("name") if isinstance(content, dict) else None
    what = f"job {name!r}" if name and isinstance(name, str) else f"job number {number}"
    fields = _fields(content, what, ("name", "run", "runtime", "after"), nothing)
    if not isinstance(name, str) or not name.strip():
        raise ArgumentError(f"{what} needs a name")
    run, after, given = fields.get("run"), fields.get("after", []), fields.get("runtime")
    if not isinstance(run, str | None) or "\0" in f"{name}{run}":
        raise ArgumentError(
            f"{what}: `run` must be a command, in quotes if it begins with a bracket"
        )
    after = [after] if isinstance(after, str) else after
    if not isinstance(after, list) or not all(isinstance(each, str) for each in after):
        raise ArgumentError(f"{what}: `after` must be a list of jobs' names")
    if not isinstance(given, dict) or not given:
        raise ArgumentError(f'{what} needs a runtime for each way to run it, like {{"T4:1": 2h}}')
    if any(not value and str(key)[:1].isdigit() for key, value in given.items()):
        raise ArgumentError(f"{what}: a runtime has a comma; write it with a point, like 1.5h")
    runtimes: dict[Resource, int] = {}
    for key, duration in given.items():
        try:
            resource = Resource.of(str(key))
            if str(resource).casefold() in (str(each).casefold() for each in runtimes):
                raise ArgumentError(f"it has two runtimes for {resource}")
            runtimes[resource] = seconds_in(duration or "", f"the runtime on {resource}")
        except ArgumentError as error:
            raise ArgumentError(f"{what}: {error}") from None
    return Job(name, run, runtimes, tuple(dict.fromkeys(after)))


def in_order(jobs: Sequence[Job]) -> list[Job]:
    by_name: dict[str, Job] = {}
    for job in jobs:
        if by_name.setdefault(job.name, job) is not job:
            raise ArgumentError(f"two jobs are called {job.name!r}")
    for job in jobs:
        for name in (name for name in job.after if name not in by_name):
            others = (each for each in by_name if each != job.name)
            raise ArgumentError(
                f"job {job.name!r} comes after {name!r}, which is no job; {nearest(name, others)}"
            )
    try:
        names = TopologicalSorter({job.name: job.after for job in jobs}).static_order()
        return [by_name[name] for name in names]
    except CycleError as error:
        cycle = " after ".join(map(repr, error.args[1][::-1][:20]))
        raise ArgumentError(f"the jobs form a cycle: {cycle}") from None
