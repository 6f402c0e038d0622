"""The folder that a run fills: claiming it, and the record by which the run is resumed."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from wingrad import io
from wingrad.atomic import FileKind, atomic_write, remove_leftovers
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import trained_folder_of
from wingrad.recipes.splitting import Split
from wingrad.recipes.task import Settings, Task, arguments, flag

FORMAT_VERSION = 2  # of the record
RECORD, CHECKPOINT, CONFIG = "run.json", "checkpoint.safetensors", "config.json"
WEIGHTS, LABELS, PLOT = "model.safetensors", "labels.txt", "training.png"
EXPORT = "model.onnx"
REPORT, HISTORY, SAMPLES = "report.html", "history.json", "samples.json"
_PATHS = ("validation", "model", "tokenizer")  # the same folder may be spelt in another way


class Record(NamedTuple):
    """What a run began with."""

    settings: Settings
    used: dict[str, Any]  # the settings, and the recipe's choices for those that were left to it
    data: str  # the fingerprint
    split: Split | None  # format 1 has none


def of_model(model: str) -> Path | None:
    """The folder that may have a run's files: the model itself, or that around its export."""
    return Path(model) if os.path.isdir(model) else trained_folder_of(model)


def write_record(out: Path, settings: Settings, task: Task, data: str, split: Split) -> None:
    lr = task.tuning.lr
    used = {"epochs": task.epochs, "batch_size": task.batch_size, "lr": lr, "seed": 0}
    content = {"format": FORMAT_VERSION, "settings": settings.chosen(), "used": used, "data": data}
    kind = FileKind("a record of wingrad train", lambda path: _parsed(path) is not None)
    with atomic_write(out / RECORD, kind) as temporary:
        temporary.write_text(json.dumps(content | split._asdict()) + "\n")


def write_new(path: Path, text: str) -> None:
    with atomic_write(path, FileKind("this run's to replace", lambda _: False)) as temporary:
        temporary.write_text(text, "utf-8", "backslashreplace")


def settings_for(out: Path, given: Settings, resume: bool) -> tuple[Settings, Record | None]:
    """The settings of the run, and its record if it has begun before."""
    absolute = {
        name: os.path.abspath(value)
        for name, value in given.chosen().items()
        if name in _PATHS and os.path.exists(value)
    }
    chosen = given.chosen() | absolute
    if not _is_used(out):
        return Settings(**chosen), None
    earlier = read_record(out)
    has_checkpoint = os.path.lexists(out / CHECKPOINT)
    if (out / CONFIG).exists() and not has_checkpoint:
        raise FileError(f"{out} holds a finished model, and no checkpoint; choose another -o")
    if not resume:
        if has_checkpoint or os.path.lexists(out / WEIGHTS):
            raise FileError(
                f"{out} holds an earlier run; go on with --resume, or choose another -o"
            )
        return Settings(**chosen), None  # it failed, and has nothing to lose
    for name, value in chosen.items():
        if value != (used := earlier.used).get(name):
            words = shlex.join(arguments(name, used.get(name)))
            was = f"with {words}" if name in used else f"without {flag(name)}"
            raise ArgumentError(
                f"the run in {out} began {was}, and --resume keeps its settings; leave "
                f"{flag(name)} out, or choose another -o"
            )
    return earlier.settings, earlier


def kept_files(out: Path, task: Task) -> list[str]:
    """Those that the end of the run would write, and that are there already.

    None is ever replaced, as the user may have edited it. While epochs are still to come, it
    cannot be this run's and would not fit its model, so it is refused.
    """
    names = [WEIGHTS, PLOT, REPORT, HISTORY, EXPORT, LABELS, *task.pictures, *task.files]
    present = [name for name in names if os.path.lexists(out / name)]
    if present and _is_over(out, task.epochs):
        return present
    # With validation, the best weights are saved on the way.
    if foreign := [name for name in present if name != WEIGHTS or task.validation is None]:
        raise FileError(
            f"will not replace {', '.join(foreign)} in {out}, which this run has not written; "
            "move that away, or choose another -o"
        )
    return []


def _is_over(out: Path, epochs: int) -> bool:
    state = io.load(out / CHECKPOINT) if (out / CHECKPOINT).exists() else None
    progress = state.get("progress") if isinstance(state, dict) else None
    return bool(progress and (progress["epoch"] >= epochs or progress["stop_training"]))


def _is_used(out: Path) -> bool:
    """Hidden files, such as .git, do not count: a run writes to none."""
    try:
        return any(not name.startswith(".") for name in os.listdir(out))
    except FileNotFoundError:
        return False
    except NotADirectoryError:
        raise FileError(f"{out} is a file, or lies in one; -o names a folder") from None
    except OSError as error:
        raise FileError(f"cannot write to {out}: {error.strerror}") from None


def _parsed(path: Path) -> dict[str, Any] | None:
    """The record, unless the file is damaged or some other program's."""
    try:
        content: Any = json.loads(path.read_bytes()) if path.is_file() else {}
    except (OSError, ValueError, RecursionError):
        return None
    match content:
        case {"format": int(), "settings": {}, "used": {"epochs": int()}, "data": str(data)}:
            return dict(content) if re.fullmatch("[0-9a-f]{64}", data) else None
    return None


def read_record(out: Path) -> Record:
    content = _parsed(out / RECORD)
    if content is None:
        foreign = f" (its {RECORD} is another program's, or damaged)" * (out / RECORD).exists()
        raise FileError(
            f"{out} is not empty, and holds no run of wingrad train{foreign}; choose another -o"
        )
    if content["format"] > FORMAT_VERSION:
        raise FileError(f"{out} has the format {content['format']}; upgrade Wingrad to read it")
    try:
        split = None if content["format"] == 1 else Split(content["held_out"], content["copies"])
        settings = Settings(**content["settings"])
    except (KeyError, TypeError) as error:
        raise FileError(f"cannot read {out / RECORD}: {error!r}; choose another -o") from None
    return Record(settings, content["used"] | content["settings"], content["data"], split)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Two runs must not write to one folder at once."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = (out / ".lock").open("a")  # which leaves a file of that name as it is
    except OSError as error:
        raise FileError(f"cannot write to {out}: {error.strerror}") from None
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # forked workers do not inherit it
        except (BlockingIOError, PermissionError):
            raise FileError(f"another run is writing to {out}; wait for it, or stop it") from None
        remove_leftovers(out)
        yield
