"""Where a profiler listens. It is one for all threads, and costs a look-up while there is none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Protocol

from wingrad.core.dim import Sizes
from wingrad.core.op import Array, Kernel, Op, Plan
from wingrad.core.spec import Spec


class Observer(Protocol):
    def eager(
        self, op: Op, specs: list[Spec], attrs: dict[str, Any], plan: Plan, arrays: list[Any]
    ) -> Any:
        """Compute an op as planned."""

    def op(
        self, node: Any, kernel: Kernel, arrays: Sequence[Any], sizes: Sizes | None = None
    ) -> Any:
        """`kernel(*arrays)`, which computes a graph's node at these sizes."""

    def launched(self, sites: Sequence[Any], sizes: Sizes, began: float, seconds: Array) -> None:
        """Hear of native launches: the site of each, and its start and its end after `began`.

        Both are 0 for one that has not run.
        """

    def scope(self, owner: object, start: float) -> None:
        """Hear that this thread's ops since `start` belong to `owner`: a layer or a label."""


observer: Observer | None = None


@contextmanager
def within(label: str) -> Iterator[None]:
    start = perf_counter()
    try:
        yield
    finally:
        if current := observer:  # another thread may stop it
            current.scope(label, start)


def stop_observing() -> None:
    global observer
    observer = None


os.register_at_fork(after_in_child=stop_observing)  # no one would read a worker's events
