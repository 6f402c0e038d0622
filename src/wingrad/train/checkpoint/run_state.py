"""Taking the whole state of a run, and giving it back."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from wingrad.errors import FileError, WingradError
from wingrad.nn import Module
from wingrad.ops.writes import load
from wingrad.train.callbacks import Callback
from wingrad.train.checkpoint import file, samples, settings
from wingrad.train.checkpoint.attributes import Watch
from wingrad.train.checkpoint.encoding import Codec, same
from wingrad.train.checkpoint.position import Position, random_states, set_random_states
from wingrad.train.checkpoint.sources import sources_of
from wingrad.train.memory import names_its_state

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer

_PROGRESS = ("epoch", "step", "history", "stop_training")
_PARTS = ("model", "loss", "optimizer", "scheduler")


class RunState:
    """Made before `on_train_begin`, to know what the script has set up.

    That hook would undo a restored state, by freezing a layer again, say. So a run is resumed in
    two steps: `load` gives the hook what it may want to read, and `begin` restores all after it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        trainer: Trainer,
        sets: samples.Sets,
        callbacks: Sequence[Callback],
    ) -> None:
        self._path, self._trainer, self._sets = path, trainer, sets
        self._callbacks = dict(_numbered(callbacks))
        self._given = settings.of(trainer)
        self._first_parts: dict[str, object] = {}  # to notice that a callback replaces one
        self._saved: dict[str, Any] | None = None
        self._undo = ExitStack()
        self._setup: dict[str, Any] = {"settings": self._given}
        self._watches = _watches(trainer, self._callbacks)
        self._sources = sources_of(sets)
        self.has_dealt_again = False

    def order(self) -> dict[str, Any]:
        return {name: each.state() for name, each in self._sources.items() if each.is_order}

    def take(self, position: Position) -> dict[str, Any]:
        trainer = self._trainer
        changes = {name: watch.changes() for name, watch in self._watches.items()}
        return {
            **{name: part.state_dict() for name, part in _parts(trainer).items()},
            "progress": {name: deepcopy(getattr(trainer, name)) for name in _PROGRESS},
            "position": position.state_dict(),
            "random": random_states(),
            "callbacks": {name: each.state_dict() for name, each in self._callbacks.items()},
            "flags": settings.flags(trainer),
            "groups": settings.groups(trainer),
            "attributes": {name: each for name, each in changes.items() if each},
            "outside": [each._snapshot() for each in settings.outside(trainer)],
            "sources": {name: each.state() for name, each in self._sources.items()},
            "replaced": {
                name: _name_of(getattr(trainer, name))
                for name in _PARTS
                if getattr(trainer, name) is not self._first_parts.get(name)
            },
            "setup": self._setup,
        }

    def describe_data(self) -> None:
        """Before `on_train_begin`, which may change how it is read, and after `load`."""
        if not (self._saved and "data" in self._saved["setup"]):
            self._setup["data"] = samples.describe(self._sets)

    def load(self, batches: int | None) -> Position:
        """Of a run whose epochs have `batches`. If this fails, the trainer is as it was."""
        trainer = self._trainer
        # The other ranks need not see the file.
        state = self._saved = trainer.strategy.on_chief(lambda: file.read(self._path))
        position = Position.from_state_dict(file.position_in(state, trainer.metrics))
        with self._all_or_nothing():
            if position.batches != batches:
                raise FileError(
                    f"its epochs had {position.batches} batches, and these have {batches}"
                )
            self.has_dealt_again = self._load_data(state)
            self._load_part(trainer.model, state["model"])
            for name in _PROGRESS:
                self._undo.callback(setattr, trainer, name, getattr(trainer, name))
                setattr(trainer, name, state["progress"][name])
            for callback, saved in self._saved_callbacks(state):
                callback.load_state_dict(saved)
        return position

    def _load_data(self, state: dict[str, Any]) -> bool:
        if "data" not in state["setup"]:
            seed = state["random"]["wingrad"].tolist()[0]
            return samples.restore_by_seed(self._sets, seed, self._undo)
        for name in self._sources.keys() & state["sources"].keys():
            self._sources[name].rewind(state["sources"][name], self._undo)
        return samples.restore(self._sets, state["setup"]["data"], self._undo)

    def begin(self) -> None:
        """After `on_train_begin`."""
        for watch in self._watches.values():
            watch.begin()
        self._setup["groups"] = settings.groups(self._trainer)
        self._first_parts = {name: getattr(self._trainer, name) for name in _PARTS}
        if (state := self._saved) is not None:
            with self._all_or_nothing():
                self._restore(state)
            self._setup |= state["setup"]
            self._saved, self._undo = None, ExitStack()

    def _restore(self, state: dict[str, Any]) -> None:
        trainer, setup = self._trainer, state["setup"]
        for name, kind in state["replaced"].items():
            if kind != _name_of(getattr(trainer, name)):
                raise FileError(
                    f"a callback had made {kind} the {name}; do so in on_train_begin too"
                )
            self._first_parts[name] = self  # so that later checkpoints say it as well
        if ("scheduler" in state) != (trainer.scheduler is not None):
            raise FileError("only one of the two runs has a scheduler")
        if state["groups"] is not None:
            settings.regroup(trainer, state["groups"], setup["groups"], self._undo)
        for name, part in _parts(trainer).items():
            self._load_part(part, state.get(name, {}))
        for callback, saved in self._saved_callbacks(state):
            if not same(callback.state_dict(), saved):
                callback.load_state_dict(saved)
        for each, saved in zip(settings.outside(trainer), state["outside"], strict=False):
            load(each, saved.to(each.device))
        sources = state["sources"] | (state["position"].get("first_order") or {})
        for name in self._sources.keys() & sources.keys():
            self._sources[name].restore(sources[name])
        for name, changes in state["attributes"].items():
            if name in self._watches:
                self._watches[name].restore(changes)
        # What the script has frozen or unfrozen since this trainer's last run, it means.
        left = trainer._settings_left
        anew = {name: x for name, x in self._given.items() if left is None or left.get(name) != x}
        settings.set_flags(trainer, state["flags"] | ({} if left is None else anew))
        if trainer.strategy.is_chief:
            settings.report_overridden(anew, setup["settings"], settings.of(trainer), self._path)
        set_random_states(state["random"])

    def _load_part(self, part: Any, saved: dict[str, Any]) -> None:
        before = part.state_dict()
        is_old = self._saved is not None and file.is_format_1(self._saved)
        part.load_state_dict(file.completed(saved, before) if is_old else saved)
        self._undo.callback(part.load_state_dict, before)

    def _saved_callbacks(self, state: dict[str, Any]) -> Iterator[tuple[Callback, Any]]:
        for name, callback in self._callbacks.items():
            if saved := state["callbacks"].get(name):
                yield callback, deepcopy(saved)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        try:
            yield
        except WingradError as error:
            self._undo.close()
            # Without its remedy, such as `strict=False`, which is none here.
            cause = str(error) if type(error) is FileError else str(error).partition(";")[0]
            raise FileError(
                f"cannot resume from {self._path}: {' '.join(cause.split())}. Set the run up as "
                "it was, or start a new one"
            ) from None


def _watches(trainer: Trainer, callbacks: dict[str, Callback]) -> dict[str, Watch]:
    layers = dict(settings.layers(trainer))
    weights = {
        f"{n}.{key}": x for n, each in layers.items() for key, x in each._own_state().items()
    }
    codec = Codec({"trainer": trainer, **_parts(trainer), **layers, **weights, **callbacks})
    owners, inherited = {"loss": trainer.loss, **layers}, vars(Module())
    watched: list[tuple[str, object, Collection[str]]] = [
        *((name, each, inherited) for name, each in owners.items()),
        *((name, each, ()) for name, each in callbacks.items() if not names_its_state(each)),
        ("trainer", trainer, vars(trainer).keys() - {"max_grad_norm"}),
    ]
    return {name: Watch(name, each, codec, skipped) for name, each, skipped in watched}


def _numbered(callbacks: Sequence[Callback]) -> Iterator[tuple[str, Callback]]:
    """By class, so that one can be added or left out when a run resumes."""
    seen: Counter[str] = Counter()
    for callback in callbacks:
        yield f"{(name := type(callback).__name__)} {seen[name]}", callback
        seen[name] += 1


def _name_of(part: object) -> str:
    return getattr(part, "__qualname__", type(part).__qualname__)


def _parts(trainer: Trainer) -> dict[str, Any]:
    parts = {name: getattr(trainer, name) for name in _PARTS}
    return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}
