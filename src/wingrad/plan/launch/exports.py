"""An export's folder. Users edit its files, so each has a stamp by which an edit shows."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.errors import FileError
from wingrad.plan.launch.steps import digest
from wingrad.plan.plans import FORMAT_VERSION

DRIVER = "run.sh"
_LEASES = "# LEASES\n"  # their place in driver.sh
_HEADING = "# Written by `wingrad launch`, format "
_STAMP = re.compile(rf"{_HEADING}\d+, stamp (\w+)\.\r?\n")
# What the driver keeps in `state`.
_MARK = re.compile(r"lock|failed|workdir(-\d+)?|(wingrad-)?[0-9a-f]{10,16}\.(done|ended)")
_KEY = FileKind.matching("a job's key", rb"[0-9a-f]{16}\n\Z")

# 0.1 stamped nothing, so its files are known to be unedited only if they are this plan's.
_TASK_HEADING_0_1 = f"{_HEADING}1. {DRIVER} starts each job.\n"
_TEMPLATE_0_1 = "e976cfad1a5f452bd910b031932af07541834c619296f83c4ca2fc18027a000f"


def write_export(folder: Path, tasks: Mapping[str, str], leases: str) -> list[str]:
    """Writes nothing if an edit would be lost. Gives a note on each file that it has left."""
    template = files(__package__).joinpath("driver.sh").read_text()
    bodies = {**tasks, DRIVER: template.replace(_LEASES, leases)}
    kind = FileKind("an unedited file of an export", partial(_is_unedited, tasks, leases))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _require_room_for_driver(folder)
        edited = [name for name in bodies if not kind.may_replace(folder / name)]
        if lost := [name for name in edited if not _began_as(folder / name, bodies[name])]:
            raise FileError(
                f"will not replace {', '.join(lost)} in {folder}: what you may have written there "
                "would be lost. Move that away, export again and repeat your edits, or choose "
                "another folder"
            )
        written = [name for name in bodies if name not in edited]
        for name in written:
            require_writable(folder / name, kind)
        for name in written:
            with atomic_write(folder / name, kind) as temporary:
                temporary.write_text(_stamped(name, bodies[name]), "utf-8")
        if DRIVER in written:
            (folder / DRIVER).chmod(0o755)
        notes = [f"kept {folder / name} with your edits" for name in edited]
        for path in sorted(folder.glob("*.yaml")):
            if path.name in tasks or not _is_exported(path):
                continue
            if kind.recognises(path):
                path.unlink()
            else:
                notes.append(f"{path} is not part of this plan; it is kept, as it may have edits")
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from None
    return notes


def _stamped(name: str, body: str) -> str:
    at = body.index("\n") + 1 if body.startswith("#!") else 0
    return f"{body[:at]}{_HEADING}{FORMAT_VERSION}, stamp {digest(name, body)}.\n{body[at:]}"


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace")


def _is_exported(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and _HEADING in _text(path)


def _is_unedited(tasks: Mapping[str, str], leases: str, path: Path) -> bool:
    text = _text(path)
    if stamp := _STAMP.search(text):
        return stamp[1] == digest(path.name, text.replace(stamp[0], "", 1))
    if path.name in tasks:
        return text == _TASK_HEADING_0_1 + tasks[path.name]
    plan = leases.partition("\n")[2]  # the line before has --retries, which may differ
    template = re.sub(rf"retries=\d+\n{re.escape(plan)}", _LEASES, text)
    return sha256(template.encode()).hexdigest() == _TEMPLATE_0_1


def _began_as(path: Path, body: str) -> bool:
    """Whether an edited file was exported with this body, so that it can stay."""
    text = _text(path)
    if stamp := _STAMP.search(text):
        return stamp[1] == digest(path.name, body)
    # A task's first line is its name, which is a digest of its lease and its jobs.
    return path.name != DRIVER and body.partition("\n")[0] in text.splitlines()


def _require_room_for_driver(folder: Path) -> None:
    """It writes to `state` and `logs`, which must not be somebody's."""
    state, logs = folder / "state", folder / "logs"
    marks = list(state.glob("[!.]*"))
    if marks and all(
        _MARK.fullmatch(x.name) or (x.suffix == ".key" and _KEY.may_replace(x)) for x in marks
    ):
        return
    for path in (state, logs):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FileError(f"{path} is not from an earlier export; choose another folder")
