"""A launch's state: a folder that is closed to other users, with a journal for each working folder.

The first journal lies at its top, and the others in `workdir-2` and so on.
"""

from __future__ import annotations

import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wingrad.atomic import remove_leftovers
from wingrad.errors import FileError
from wingrad.plan.launch.journal import DONE, ENTRY, LOGS, RERUNS, SPENT, WORKDIR, Journal, Workdir

_LOCK = ".lock"  # its byte 0 is held to choose a journal, and byte N to use the Nth
_NUMBERED = re.compile(r"workdir-(\d+)")
_OWN_NAME = re.compile(
    "|".join([*map(re.escape, (_LOCK, LOGS, DONE, SPENT, WORKDIR, RERUNS)), _NUMBERED.pattern])
)
_REMEDY = "choose another --state"


@contextmanager
def journal_in(state: Path, plan: Path, announce: Callable[[str], object]) -> Iterator[Journal]:
    """That of the current folder, which no other launch can use meanwhile."""
    with ExitStack() as stack:
        try:
            state.mkdir(0o700, parents=True, exist_ok=True)
            _require_state(state)
            _close_to_others(state)
            lock = stack.enter_context((state / _LOCK).open("a"))
            fcntl.lockf(lock, fcntl.LOCK_EX, 1)
            workdir = Workdir.current(state)
            number, folder = _place_of(workdir, state, plan, announce)
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
            except (BlockingIOError, PermissionError):
                raise FileError(
                    f"another launch is using {folder}; wait for it, or stop it"
                ) from None
            folder.mkdir(0o700, exist_ok=True)
            remove_leftovers(folder)
            journal = Journal(folder.absolute(), workdir)
            fcntl.lockf(lock, fcntl.LOCK_UN, 1)
        except OSError as error:
            raise FileError(f"cannot write to {state}: {error.strerror}; {_REMEDY}") from None
        yield journal


def _require_state(state: Path) -> None:
    names = set(os.listdir(state))
    has_entry = any(ENTRY.may_replace(state / name) for name in names & {SPENT, WORKDIR})
    has_layout = {_LOCK, LOGS, DONE} <= names and all(map(_OWN_NAME.fullmatch, names))
    is_empty = all(name.startswith(".") for name in names)
    if not ((has_entry and _LOCK in names) or has_layout or is_empty):
        raise FileError(f"{state} is not empty, and is not the state of a launch; {_REMEDY}")


def _close_to_others(state: Path) -> None:
    """Who can write there can pass jobs off as done, or lead their logs into the owner's files."""
    # A file system may show its own idea of the owner, as NFS does for root.
    with tempfile.TemporaryFile(dir=state) as probe:
        owners = {os.fstat(probe.fileno()).st_uid, 0}

    def require_own(path: Path) -> None:
        with suppress(FileNotFoundError):  # a running launch has replaced it
            if path.lstat().st_uid not in owners:
                raise FileError(f"{path} belongs to another user; {_REMEDY}")

    def withdraw(path: Path, rights: int) -> None:
        with suppress(PermissionError):  # a file system without permissions
            path.chmod(path.stat().st_mode & ~rights)

    require_own(state)
    require_own(state.resolve())
    if not state.stat().st_mode & stat.S_ISVTX:  # or nobody can replace another's files anyway
        withdraw(state, stat.S_IWGRP | stat.S_IWOTH)
    for name in filter(_OWN_NAME.fullmatch, os.listdir(state)):
        require_own(state / name)
        withdraw(state / name, stat.S_IRWXG | stat.S_IRWXO)
        for path in (state / name).rglob("*"):
            require_own(path)


def _place_of(
    workdir: Workdir, state: Path, plan: Path, announce: Callable[[str], object]
) -> tuple[int, Path]:
    """The number and the folder of its journal, which is a new one if it has none."""
    numbered = filter(None, map(_NUMBERED.fullmatch, os.listdir(state)))
    folders = {1: state} | {int(each[1]): state / each[0] for each in numbered}
    # 0.1 did not record where jobs ran. Only beside the plan or the state is it safe to guess.
    is_home = any(each.absolute().parent.samefile(workdir.path) for each in (plan, state))
    for number, folder in sorted(folders.items()):
        found = Workdir.of(folder)
        if found.is_same(workdir) if found else number == 1 and is_home:
            return number, folder
    if len(folders) == 1 and not any((state / name).exists() for name in (WORKDIR, DONE)):
        return 1, state
    announce(f"{state} records no job as done in this folder, so all run here")
    number = max(folders) + 1
    return number, state / f"workdir-{number}"
