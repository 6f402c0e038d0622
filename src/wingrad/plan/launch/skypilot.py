"""A plan as SkyPilot's task files, one for each lease, and a script that runs them in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from shlex import join, quote
from typing import Any

from wingrad import extras
from wingrad.atomic import atomic_write
from wingrad.errors import FileError
from wingrad.plan.catalog import CLOUDS
from wingrad.plan.jobs import CPU, Resource
from wingrad.plan.launch.steps import Rental, digest, file_name
from wingrad.plan.plans import FORMAT_VERSION

DRIVER = "run.sh"
_SPARE_MINUTES = 30
_HEADING = f"# Written by `wingrad launch`, format {FORMAT_VERSION}. {DRIVER} starts each job.\n"


def export(rentals: Sequence[Rental], folder: Path, retries: int) -> None:
    yaml = extras.require("yaml", "plan", "the planner")

    class Dumper(yaml.SafeDumper):  # type: ignore[misc,name-defined]
        def represent_scalar(self, tag: str, value: str, style: str | None = None) -> Any:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    tasks = {f"{file_name(x.lease.id)}.yaml": _task(x) for x in rentals}
    texts = {
        name: _HEADING + yaml.dump(task, Dumper=Dumper, sort_keys=False)
        for name, task in tasks.items()
    }
    template = files(__package__).joinpath("driver.sh").read_text()
    texts[DRIVER] = template.replace(
        "# LEASES\n", "\n".join([f"retries={retries}", *_script(rentals), ""])
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in (folder / name for name in texts):
            if path.exists() and not _is_exported(path):
                raise FileError(f"{path} is not from an earlier export; choose another folder")
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from None
    for name, text in texts.items():
        with atomic_write(folder / name) as temporary:
            temporary.write_text(text, "utf-8", "backslashreplace")
    (folder / DRIVER).chmod(0o755)


def _is_exported(path: Path) -> bool:
    return b"Written by `wingrad launch`" in path.read_bytes()[:200]


def _task(rental: Rental) -> dict[str, Any]:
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
        f"{x.key}) WINGRAD_JOB={quote(x.job.name)} WINGRAD_RESOURCE={quote(x.job.resource)} "
        f"exec bash -c {quote(x.job.run or '')} ;;"
        for x in rental.steps
    )
    return {
        "name": _cluster(rental),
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


def _cluster(rental: Rental) -> str:
    """Two plans must not meet in one cluster."""
    return f"wingrad-{digest(str(rental.lease), *(step.key for step in rental.steps))[:10]}"


def _script(rentals: Sequence[Rental]) -> Iterator[str]:
    keys = {step.job.name: step.key for rental in rentals for step in rental.steps}
    clusters = {rental.lease.id: _cluster(rental) for rental in rentals}

    def listed(names: Iterable[str]) -> str:
        return " ".join(keys[name] for name in names)

    for rental in rentals:
        yield "("
        task = f"{file_name(rental.lease.id)}.yaml"
        yield "  " + join(
            ["lease", _cluster(rental), task, *map(clusters.__getitem__, rental.follows)]
        )
        if rental.pause is not None:
            needs = listed(rental.steps[0].job.after)
            yield "  " + join(["pause", str(rental.pause[0]), needs, keys[rental.pause[1]]])
        for job, key, follows in rental.steps:
            name, amount, _ = Resource.of(job.resource)
            gpus = "none" if name == CPU else f"{name}:{amount}"
            yield "  " + join(
                ["job", key, file_name(job.name), gpus, listed(job.after), listed(follows)]
            )
        yield "  wait"
        yield ") &"
