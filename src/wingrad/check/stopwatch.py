"""How long a process has had for its work. A busy machine must not make it look hung."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from wingrad import extras

_LEAST_PACE = 0.01  # of the wall clock's, or a process that is stuck in a driver would never hang


class Stopwatch:
    """Runs while the process or a child of it computes or sleeps, but not while it is queued."""

    def __init__(self, process: Any) -> None:
        """`process` is psutil's."""
        self._process, self._seconds = process, 0.0
        self._read_at = time.monotonic()
        self._computed: float | None = None  # at that time
        self._gone = extras.require("psutil", "check", "the test lab").Error

    def read(self, interval: float) -> float:
        """A reading takes milliseconds, so there is a new one only every `interval` seconds."""
        now = time.monotonic()
        if (passed := now - self._read_at) < interval:
            return self._seconds
        with suppress(self._gone):  # one of them has just ended, and the next reading makes up
            family = [self._process, *self._process.children(recursive=True)]
            computed = sum(sum(each.cpu_times()[:4]) for each in family)
            if any(_wants_the_machine(each.pid) for each in family):
                granted = 0 if self._computed is None else computed - self._computed
                passed = min(passed, max(granted, _LEAST_PACE * passed))
            self._seconds += passed
            self._read_at, self._computed = now, computed
        return self._seconds


def _wants_the_machine(pid: int) -> bool:
    """Whether a thread runs, or waits for a core or the disk. Only Linux tells."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                if (thread / "stat").read_bytes().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                    return True
    return False
