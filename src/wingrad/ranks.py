"""Ending all ranks when one fails. Left alone, the others would wait for it."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import NamedTuple

SUPERVISED = "WINGRAD_SUPERVISED"  # set by `wingrad distribute`, which ends the ranks itself
_DEFERENCE = 1.0  # seconds for which rank 0 may go first, so that a common error is shown once
_INTERRUPTED = 130


class _Job(NamedTuple):
    rank: int
    size: int
    abort: Callable[[int], object]


_job: _Job | None = None


def end_all_on_failure(rank: int, size: int, abort: Callable[[int], object]) -> None:
    global _job
    _job, show = _Job(rank, size, abort), sys.excepthook

    def fail(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            end_all("interrupted", _INTERRUPTED)
        end_all(f"{kind.__name__}: {error}", explain=lambda: show(kind, error, trace))

    sys.excepthook = fail


def end_all(cause: str, status: int = 1, explain: Callable[[], object] = lambda: None) -> None:
    """Returns only if this process is no rank."""
    if _job is None:
        return
    try:
        time.sleep(_DEFERENCE * bool(_job.rank))
        explain()
        print(f"error: rank {_job.rank} of {_job.size}: {cause}", file=sys.stderr, flush=True)
        sys.stdout.flush()
    finally:
        if SUPERVISED not in os.environ:
            time.sleep(0.1)  # a launcher drops the output that it has not yet passed on
            _job.abort(status)
        os._exit(status)
