"""Imports that happen on first use, and so in whichever threads get there."""

from __future__ import annotations

import sys
from importlib import import_module
from threading import RLock
from types import ModuleType

_turn = RLock()
# The thread whose turn it is may wait for a module that this one is importing by a statement.
_PATIENCE_SECONDS = 5


def import_in_turn(name: str) -> ModuleType:
    """Threads that enter one package by different modules could each find it half made."""
    if name in sys.modules or not _turn.acquire(timeout=_PATIENCE_SECONDS):
        return import_module(name)
    try:
        return import_module(name)
    finally:
        _turn.release()
