"""What has run in one working folder: the logs, a receipt for each finished job, and the cost."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from wingrad.atomic import FileKind
from wingrad.errors import FileError
from wingrad.plan.files import read_text
from wingrad.plan.launch.steps import Step, file_name
from wingrad.plan.plans import FORMAT_VERSION, write_json

LOGS, DONE, SPENT, WORKDIR, RERUNS = "logs", "done", "spent.json", "workdir.json", "reruns.json"
ENTRY = FileKind.matching(
    "part of a launch's state", rb'\{\n  "format": \d+,\n  "(seconds|workdir|reruns)": '
)


class Workdir(NamedTuple):
    """The folder in which jobs run."""

    path: str
    inode: int
    state: str | None  # the way from it to the launch's state, if it holds that

    @classmethod
    def current(cls, state: Path) -> Workdir:
        here, state = Path.cwd(), state.resolve()
        within = str(state.relative_to(here)) if state.is_relative_to(here) else None
        return cls(str(here), here.stat().st_ino, within)

    @classmethod
    def of(cls, journal: Path) -> Workdir | None:
        found = _read(journal / WORKDIR, workdir=lambda fields: cls(**fields))
        return found[0] if found else None

    def is_same(self, other: Workdir) -> bool:
        """A folder that holds the state may be renamed, or restored in its place, but not both.

        Both is what a copy looks like.
        """
        facts = self.path == other.path, self.inode == other.inode
        return any(facts) if self.state and self.state == other.state else all(facts)


class Journal:
    def __init__(self, folder: Path, workdir: Workdir) -> None:
        self.folder, self.workdir = folder, workdir
        self._earlier = _read(folder / SPENT, seconds=float, cost=float) or [0.0, 0.0]
        # How often each job was asked to run again, which is part of its key.
        self.reruns: Counter[str] = (_read(folder / RERUNS, reruns=Counter) or [Counter()])[0]
        write_json(folder / WORKDIR, {"workdir": workdir._asdict()}, ENTRY)
        for part in (LOGS, DONE):
            (folder / part).mkdir(0o700, exist_ok=True)

    def log(self, step: Step) -> Path:
        return self.folder / LOGS / f"{file_name(step.job.name)}.log"

    def receipt(self, step: Step) -> Path:
        return self.folder / DONE / f"{file_name(step.job.name)}.json"

    def seconds_of(self, step: Step, key: str) -> float | None:
        """If it has succeeded."""
        found = _read(self.receipt(step), key=str, seconds=float)
        return found[1] if found and found[0] == key else None

    def rerun(self, names: Iterable[str]) -> None:
        """One write outdates their receipts and their dependants', even those still to come."""
        self.reruns.update(set(names))
        write_json(self.folder / RERUNS, {"reruns": self.reruns}, ENTRY)

    def spend(self, seconds: float, cost: float) -> tuple[float, float]:
        """Note this launch's so far. Gives those of all launches."""
        seconds, cost = self._earlier[0] + seconds, self._earlier[1] + cost
        write_json(self.folder / SPENT, {"seconds": seconds, "cost": cost}, ENTRY)
        return seconds, cost


def _read(path: Path, **fields: Any) -> list[Any] | None:
    if not path.exists():
        return None
    try:
        content: Any = json.loads(read_text(str(path)))
        if content["format"] != FORMAT_VERSION:
            raise FileError(
                f"{path} has the format {content['format']}; upgrade Wingrad to read it"
            )
        return [convert(content[name]) for name, convert in fields.items()]
    except (ValueError, KeyError, TypeError):
        raise FileError(f"{path} is damaged; delete it") from None
