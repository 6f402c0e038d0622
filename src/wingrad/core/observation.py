"""Where a profiler listens. It is one for all threads, and costs a look-up while there is none."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from time import perf_counter
from typing import Any, Protocol

from wingrad.core.op import Kernel, Op, Plan
from wingrad.core.spec import Spec


class Observer(Protocol):
    def eager(
        self, op: Op, specs: list[Spec], attrs: dict[str, Any], plan: Plan, arrays: list[Any]
    ) -> Any:
        """Compute an op as planned."""

    def op(self, node: Any, kernel: Kernel, arrays: Sequence[Any]) -> Any:
        """`kernel(*arrays)`, which computes a graph's node."""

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


class _SizeLimit:
    """Passes all on to the observer before it, and stops one thread's ops that are too large."""

    def __init__(self, most_bytes: int, outer: Observer | None) -> None:
        self._most_bytes, self._outer, self._thread = most_bytes, outer, threading.get_ident()

    def eager(
        self, op: Op, specs: list[Spec], attrs: dict[str, Any], plan: Plan, arrays: list[Any]
    ) -> Any:
        results, kernel = plan
        for spec in results if isinstance(results, list) else [results]:
            is_large = prod(spec.shape) * spec.dtype.itemsize > self._most_bytes
            if is_large and threading.get_ident() == self._thread:
                raise MemoryError(f"{op.name} would make a {spec}")
        if self._outer:
            return self._outer.eager(op, specs, attrs, plan, arrays)
        return kernel(*arrays) if kernel else op.reference(*arrays, **attrs)

    def op(self, node: Any, kernel: Kernel, arrays: Sequence[Any]) -> Any:
        return self._outer.op(node, kernel, arrays) if self._outer else kernel(*arrays)

    def scope(self, owner: object, start: float) -> None:
        if self._outer:
            self._outer.scope(owner, start)


_limiting = threading.RLock()


@contextmanager
def size_limit(most_bytes: int) -> Iterator[None]:
    """An eager op of this thread raises MemoryError in place of making a larger result."""
    global observer
    with _limiting:
        outer = observer
        observer = limit = _SizeLimit(most_bytes, outer)
        try:
            yield
        finally:
            if observer is limit:  # or a profiler has begun or ended meanwhile
                observer = outer
