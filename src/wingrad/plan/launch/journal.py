"""A launch's folder: the jobs' logs, a receipt for each finished one, and what was spent."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wingrad.atomic import remove_leftovers
from wingrad.errors import FileError
from wingrad.plan.files import read_text
from wingrad.plan.launch.steps import Step, file_name
from wingrad.plan.plans import FORMAT_VERSION, write_json


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder, self._totals = folder, folder / "spent.json"
        self._earlier = _read(self._totals, seconds=float, cost=float) or [0.0, 0.0]

    def log(self, step: Step) -> Path:
        return self.folder / "logs" / f"{file_name(step.job.name)}.log"

    def receipt(self, step: Step) -> Path:
        return self.folder / "done" / f"{file_name(step.job.name)}.json"

    def seconds_of(self, step: Step) -> float | None:
        """If it has succeeded."""
        found = _read(self.receipt(step), key=str, seconds=float)
        return found[1] if found and found[0] == step.key else None

    def spend(self, seconds: float, cost: float) -> tuple[float, float]:
        """Note this launch's so far. Gives those of all launches."""
        seconds, cost = self._earlier[0] + seconds, self._earlier[1] + cost
        write_json(self._totals, {"seconds": seconds, "cost": cost})
        return seconds, cost


def _read(path: Path, **fields: type) -> list[Any] | None:
    if not path.exists():
        return None
    try:
        content: Any = json.loads(read_text(str(path)))
        if content["format"] != FORMAT_VERSION:
            raise FileError(
                f"{path} has the format {content['format']}; upgrade Wingrad to read it"
            )
        return [kind(content[name]) for name, kind in fields.items()]
    except (ValueError, KeyError, TypeError):
        raise FileError(f"{path} is damaged; delete it") from None


@contextmanager
def journal_in(folder: Path) -> Iterator[Journal]:
    try:
        for part in ("logs", "done"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise FileError(
            f"cannot write to {folder}: {error.strerror}; choose another --state"
        ) from None
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise FileError(f"another launch is using {folder}; wait for it, or stop it") from None
        remove_leftovers(folder)
        yield Journal(folder.absolute())
