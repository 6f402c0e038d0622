"""Holding Ctrl-C and SIGTERM back until a run is between two steps, and can be saved."""

from __future__ import annotations

import signal
import threading
from typing import Any, Self


class Interrupts:
    """The first signal is only noted. A second has its usual effect at once."""

    def __init__(self, enabled: bool) -> None:
        # Python lets only the main thread handle signals.
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._previous: dict[int, Any] = {}
        self.pending: int | None = None

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._restore()
        if kind is None:
            self.deliver()

    def _note(self, number: int, _: object) -> None:
        self.pending = number
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def deliver(self) -> None:
        """Let a signal that was held back have its effect."""
        number, self.pending = self.pending, None
        if number is None:
            return
        if callable(handler := self._previous.get(number)):
            handler(number, None)
        raise SystemExit(128 + number)
