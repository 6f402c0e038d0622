"""A plan as SkyPilot's task files, one for each lease, and a script that runs them in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from shlex import join, quote
from typing import Any

from wingrad import extras
from wingrad.plan.catalog import CLOUDS
from wingrad.plan.jobs import CPU, Resource
from wingrad.plan.launch.exports import write_export
from wingrad.plan.launch.steps import Rental, digest, file_name, keys_of

_SPARE_MINUTES = 30


def export(rentals: Sequence[Rental], folder: Path, retries: int) -> list[str]:
    """Gives a note on each edited file that it has left as it is."""
    yaml = extras.require("yaml", "plan", "the planner")

    class Dumper(yaml.SafeDumper):  # type: ignore[misc,name-defined]
        def represent_scalar(self, tag: str, value: str, style: str | None = None) -> Any:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    keys = keys_of(rentals, {})
    tasks = {
        f"{file_name(x.lease.id)}.yaml": yaml.dump(_task(x, keys), Dumper=Dumper, sort_keys=False)
        for x in rentals
    }
    leases = "\n".join([f"retries={retries}", *_script(rentals, keys), ""])
    return write_export(folder, tasks, leases)


def _task(rental: Rental, keys: dict[str, str]) -> dict[str, Any]:
    lease = rental.lease
    cloud = lease.cloud if lease.cloud in CLOUDS else "*"
    # Google's GPUs differ by zone. AWS's zones have other names in each account.
    zone = [lease.zone] if cloud == "gcp" and lease.zone else []
    resources = {
        "infra": "/".join([cloud, lease.region, *zone]),
        "instance_type": lease.instance_type,
        **({"accelerators": f"{lease.accelerator}:{lease.gpus}"} if lease.gpus else {}),
        "use_spot": lease.spot,
        # For the case that the driver dies. A lease may have to wait for another's jobs.
        "autostop": {
            "idle_minutes": 2 * _longest_pause(rental) // 60 + _SPARE_MINUTES,
            "down": True,
        },
    }
    cases = (
        f"{keys[job.name]}) WINGRAD_JOB={quote(job.name)} WINGRAD_RESOURCE={quote(job.resource)} "
        f"exec bash -c {quote(job.run or '')} ;;"
        for job, _ in rental.steps
    )
    return {
        "name": _cluster(rental, keys),
        "resources": resources,
        "num_nodes": lease.num_nodes,
        "envs": {"WINGRAD_STEP": "none", "WINGRAD_LEASE": lease.id, "WINGRAD_ATTEMPT": "1"},
        "run": "\n".join(['case "$WINGRAD_STEP" in', *cases, "esac", ""]),
    }


def _longest_pause(rental: Rental) -> int:
    longest, busy_until = 0, rental.steps[0].job.start_s
    for job in (step.job for step in rental.steps):
        longest, busy_until = max(longest, job.start_s - busy_until), max(busy_until, job.end_s)
    return longest


def _cluster(rental: Rental, keys: dict[str, str]) -> str:
    """Two plans must not meet in one cluster."""
    own = (keys[step.job.name] for step in rental.steps)
    return f"wingrad-{digest(str(rental.lease), *own)[:10]}"


def _script(rentals: Sequence[Rental], keys: dict[str, str]) -> Iterator[str]:
    clusters = {rental.lease.id: _cluster(rental, keys) for rental in rentals}

    def listed(names: Iterable[str]) -> str:
        return " ".join(keys[name] for name in names)

    for rental in rentals:
        yield "("
        task = f"{file_name(rental.lease.id)}.yaml"
        yield "  " + join(
            ["lease", clusters[rental.lease.id], task, *map(clusters.__getitem__, rental.follows)]
        )
        if rental.pause is not None:
            needs = listed(rental.steps[0].job.after)
            yield "  " + join(["pause", str(rental.pause[0]), needs, keys[rental.pause[1]]])
        for job, follows in rental.steps:
            name, amount, _ = Resource.of(job.resource)
            gpus = "none" if name == CPU else f"{name}:{amount}"
            yield "  " + join(
                [
                    "job",
                    keys[job.name],
                    file_name(job.name),
                    gpus,
                    listed(job.after),
                    listed(follows),
                ]
            )
        yield "  wait"
        yield ") &"
