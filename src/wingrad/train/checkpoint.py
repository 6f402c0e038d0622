"""A checkpoint: all that a run needs to go on exactly as if it had never stopped."""

from __future__ import annotations

import os
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from wingrad import io
from wingrad.errors import FileError, WingradError
from wingrad.ops.creation import tensor
from wingrad.ops.generator import get_rng_state, set_rng_state
from wingrad.train.callbacks import Callback
from wingrad.train.metrics import Means

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer

FORMAT_VERSION = 1
_VERSION_KEY = "wingrad.checkpoint"
_PROGRESS = ("epoch", "step", "history", "stop_training")


@dataclass
class Position:
    """Where a run stands in its data."""

    batches: int | None  # in an epoch
    seed: int | None  # of the DataLoader, if it is one
    first_pass: int  # that loader's `epoch` when the run began
    batch: int = 0  # those done in the present epoch
    means: Means = field(default_factory=Means)  # over them


def save(
    path: str | os.PathLike[str],
    trainer: Trainer,
    position: Position,
    callbacks: Sequence[Callback],
) -> None:
    by_class = defaultdict(list)
    for callback in callbacks:
        by_class[type(callback).__name__].append(callback.state_dict())
    state = {
        _VERSION_KEY: FORMAT_VERSION,
        **{name: part.state_dict() for name, part in _parts(trainer).items()},
        "progress": {name: getattr(trainer, name) for name in _PROGRESS},
        "position": asdict(position),
        "random": _random_states(),
        "callbacks": by_class,
    }
    io.save(state, path)


def load(
    path: str | os.PathLike[str],
    trainer: Trainer,
    batches: int | None,
    callbacks: Sequence[Callback],
) -> Position:
    """Restore the run, whose epochs have `batches`. If that fails, the trainer is as it was."""
    state = trainer.strategy.on_chief(lambda: io.load(path))  # the others need not see the file
    version = state.get(_VERSION_KEY) if isinstance(state, dict) else None
    if version is None:
        raise FileError(f"{path} is no checkpoint of a Trainer; load weights with load_state_dict")
    if version != FORMAT_VERSION:
        raise FileError(f"{path} is a checkpoint of format {version}; upgrade Wingrad to read it")
    position = Position(**state["position"] | {"means": Means(**state["position"]["means"])})
    parts = _parts(trainer)
    before = {name: part.state_dict() for name, part in parts.items()}
    try:
        if position.batches != batches:
            raise FileError(f"its epochs had {position.batches} batches, and these have {batches}")
        if ("scheduler" in state) != ("scheduler" in parts):
            raise FileError("only one of the two runs has a scheduler")
        for name, part in parts.items():
            part.load_state_dict(state.get(name, {}))
    except WingradError as error:
        for name, part in parts.items():
            part.load_state_dict(before[name])
        raise FileError(
            f"cannot resume from {path}: {_first_cause(error)}. Set the run up as it was, or "
            "start a new one"
        ) from None
    for name in _PROGRESS:
        setattr(trainer, name, state["progress"][name])
    _set_random_states(state["random"])
    for callback in callbacks:
        if saved := state["callbacks"].get(type(callback).__name__):
            callback.load_state_dict(saved.pop(0))
    return position


def _first_cause(error: WingradError) -> str:
    """Without its remedy, such as `strict=False`, which is none here."""
    return " ".join(str(error).partition(";")[0].split())


def _parts(trainer: Trainer) -> dict[str, Any]:
    parts = {name: getattr(trainer, name) for name in ("model", "loss", "optimizer", "scheduler")}
    return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}


def _random_states() -> dict[str, Any]:
    """A model or a callback may draw from any of the three."""
    kind, key, *rest = np.random.get_state()
    version, words, spare = random.getstate()
    return {
        "wingrad": get_rng_state(),
        "numpy": [kind, tensor(key), *rest],
        "python": [version, tensor(words), spare],
    }


def _set_random_states(states: dict[str, Any]) -> None:
    set_rng_state(states["wingrad"])
    kind, key, *rest = states["numpy"]
    np.random.set_state((kind, key.numpy(), *rest))
    version, words, spare = states["python"]
    random.setstate((version, tuple(words.tolist()), spare))
