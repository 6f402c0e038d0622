"""The attributes of layers and callbacks that a run has changed, which no state dict holds.

A dropout rate that a callback raises is one, and so is a callback's count of bad epochs. Those
that the run has left alone are not saved, so they stay as the resuming script sets them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from wingrad.errors import DTypeError, FileError
from wingrad.train.checkpoint.encoding import PLAIN, Codec, same

Encoded = dict[str, Any]  # by attribute


class Watch:
    """Follows one object from before `on_train_begin`."""

    def __init__(self, name: str, owner: object, codec: Codec, skipped: Collection[str]) -> None:
        self._name, self._owner, self._codec, self._skipped = name, owner, codec, skipped
        self._made = self._begun = self._read(stage="made")
        self._set_up: set[str] = set()  # by `on_train_begin`
        self._restored: Mapping[str, bool] = {}

    def _read(self, stage: str | None = None) -> Encoded:
        owner, codec, found = self._owner, self._codec, {}
        unsaved = getattr(owner, "_non_persistent_buffers_set", ())
        for name in (*getattr(owner, "__dict__", ()), *unsaved):
            if name not in self._skipped:
                value, place = getattr(owner, name, None), f"{self._name}.{name} {stage}"
                with suppress(DTypeError, RecursionError):
                    found[name] = (
                        codec.encode_original(value, place) if stage else codec.encode(value)
                    )
        return found

    def begin(self) -> None:
        """After `on_train_begin`."""
        self._begun = self._read(stage="begun")
        self._set_up = {name for name in self._begun if _differs(name, self._made, self._begun)}

    def changes(self) -> dict[str, tuple[Any, bool]]:
        """Each with whether it has changed in training, and not only in `on_train_begin`."""
        now, found = self._read(), {}
        for name, value in now.items():
            is_learnt = self._restored.get(name) or _differs(name, self._begun, now)
            if is_learnt or name in self._restored or name in self._set_up:
                found[name] = value, is_learnt
        return found

    def restore(self, changes: Mapping[str, tuple[Any, bool]]) -> None:
        """After `begin`. A number that `on_train_begin` alone sets, such as the time, stays new."""
        for name, (value, is_learnt) in changes.items():
            if is_learnt or not (name in self._set_up and type(value) in PLAIN):
                try:
                    decoded = self._codec.decode(value, getattr(self._owner, name, None))
                except FileError as error:
                    raise FileError(f"{type(self._owner).__name__}.{name}: {error}") from None
                setattr(self._owner, name, decoded)
        self._restored = {name: is_learnt for name, (_, is_learnt) in changes.items()}


def _differs(name: str, before: Encoded, now: Encoded) -> bool:
    return name not in before or not same(before[name], now[name])
