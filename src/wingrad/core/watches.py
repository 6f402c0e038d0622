"""Remembering what many tensors hold, so that a call need not ask each of them.

A tensor with a cell gets other values only when that cell is written, or when it moves to another.
Either ends all watches, which thus hold nothing stale and keep no memory from being donated.
"""

from __future__ import annotations

from typing import Any
from weakref import ref


class Watch:
    arrays: list[Any] | None = None  # None once it has ended

    def start(self, arrays: list[Any]) -> None:
        """The caller has read these from tensors with cells, and still holds the write lock."""
        _watches[id(self)] = ref(self)
        self.arrays = arrays


_watches: dict[int, ref[Watch]] = {}  # it prunes itself, as a new one takes a dead one's place


def end_watches() -> None:
    """Called with the write lock, before the change."""
    while _watches:
        key = next(iter(_watches))
        if (watch := _watches[key]()) is not None:
            watch.arrays = None
        del _watches[key]  # last, so that a Ctrl-C leaves none running unseen
