"""The folder that a run fills: claiming it, and the record by which the run is resumed."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wingrad.atomic import atomic_write, remove_leftovers
from wingrad.errors import ArgumentError, FileError
from wingrad.recipes.task import Settings, flag

FORMAT_VERSION = 1
RECORD, CHECKPOINT, CONFIG = "run.json", "checkpoint.safetensors", "config.json"
WEIGHTS = "model.safetensors"
_PATHS = ("validation", "model")  # the same folder may be spelt in another way


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT_VERSION, **content}, indent=2) + "\n")


def settings_for(out: Path, given: Settings, resume: bool) -> tuple[Settings, str | None]:
    """The settings of the run, and the fingerprint of its data if it has begun before."""
    absolute = {
        name: os.path.abspath(value)
        for name, value in given.chosen().items()
        if name in _PATHS and os.path.exists(value)
    }
    chosen = given.chosen() | absolute
    if out.exists() and not out.is_dir():
        raise FileError(f"{out} is a file; -o names a folder")
    is_used = out.exists() and any(not child.name.startswith(".") for child in out.iterdir())
    if not is_used:
        return Settings(**chosen), None
    if not (out / RECORD).is_file():
        raise FileError(f"{out} is not empty, and holds no run of wingrad train; choose another -o")
    has_checkpoint = (out / CHECKPOINT).exists()
    if (out / CONFIG).exists() and not has_checkpoint:
        raise FileError(f"{out} holds a finished model, and no checkpoint; choose another -o")
    if not resume:
        if (
            not has_checkpoint and not (out / WEIGHTS).exists()
        ):  # it failed, and has nothing to lose
            return Settings(**chosen), None
        raise FileError(f"{out} holds an earlier run; go on with --resume, or choose another -o")
    try:
        record = json.loads((out / RECORD).read_bytes())
        if record["format"] != FORMAT_VERSION:
            raise FileError(f"{out} has the format {record['format']}; upgrade Wingrad to read it")
        earlier, used = Settings(**record["settings"]), record["used"] | record["settings"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(f"cannot read {out / RECORD}: {error!r}; choose another -o") from None
    for name, value in chosen.items():
        if value != used.get(name):
            was = f"with {flag(name)} {used[name]}" if name in used else f"without {flag(name)}"
            raise ArgumentError(
                f"the run in {out} began {was}, and --resume keeps its settings; leave "
                f"{flag(name)} out, or choose another -o"
            )
    return earlier, record["data"]


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Two runs must not write to one folder at once."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = (out / ".lock").open("w")
    except OSError as error:
        raise FileError(f"cannot write to {out}: {error.strerror}") from None
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # forked workers do not inherit it
        except (BlockingIOError, PermissionError):
            raise FileError(f"another run is writing to {out}; wait for it, or stop it") from None
        remove_leftovers(out)
        yield
