"""What happens while a profile runs: as little as possible. All else is worked out afterwards."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from sys import modules
from threading import get_ident
from time import perf_counter
from typing import Any, Self

import numpy as np

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.core import observation
from wingrad.core.device import backend
from wingrad.core.device_array import DeviceArray
from wingrad.core.dim import Sizes
from wingrad.core.op import Array, Kernel, Op, Plan
from wingrad.core.spec import Spec
from wingrad.errors import ArgumentError
from wingrad.ops.cast import BARRIER, CAST, CLONE
from wingrad.ops.movement import RESHAPE
from wingrad.profiler.work import Signature

# Whether these copy depends on their input's strides, which no signature tells.
_MAY_NOT_COPY = frozenset({BARRIER, CAST, CLONE, RESHAPE})

_CUDA = "wingrad.backends.cuda"  # no GPU is in use until it has been imported

_lock = threading.Lock()


class Recording:
    """The observer. Its records lie flat in lists, as tuples would keep the collector busy."""

    def __init__(self) -> None:
        self._ops: list[Any] = []  # thread, start, end, signature or node, sizes, is a view
        self._launches: list[Any] = []  # thread, and the arguments of `launched`
        self._scopes: list[Any] = []  # thread, start, end, layer or label
        self._signatures: dict[int, tuple[Signature, Kernel]] = {}  # by the id of their plan
        self._steps: list[tuple[float, float]] = []
        self._began = 0.0
        self._threads = get_num_threads()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin a step. A profile that has stopped may start again."""
        with _lock:
            if observation.observer is not None:
                raise ArgumentError("a profile is already running, and sees all threads; stop it")
            if _CUDA in modules:
                _wait_for_gpus()  # what is still queued is not the first op's
            self._began, observation.observer = perf_counter(), self

    def step(self) -> None:
        """End one repetition of the work and begin the next. The figures are then for one step."""
        if observation.observer is not self:
            raise ArgumentError("this profile is not running; use it in `with`, or call start()")
        began, self._began = self._began, perf_counter()
        self._steps.append((began, self._began))

    def stop(self) -> None:
        """End the last step and stop recording, as leaving the `with` block does."""
        if observation.observer is self:  # not in a forked child
            self.step()
            observation.stop_observing()
            self._threads = get_num_threads()

    def eager(
        self, op: Op, specs: list[Spec], attrs: dict[str, Any], plan: Plan, arrays: list[Any]
    ) -> Any:
        """A hook that Wingrad calls to run and time an op in eager mode."""
        known = self._signatures.get(id(plan))
        if known is None:
            kernel = plan.kernel or partial(op.reference, **attrs)
            known = self._signatures.setdefault(
                id(plan), (Signature(op, specs, attrs, plan), kernel)
            )
        return self.op(known[0], known[1], arrays)

    def launched(self, sites: Sequence[Any], sizes: Sizes, began: float, seconds: Array) -> None:
        """A hook that Wingrad calls with the times of a native program's ops."""
        self._launches.extend((get_ident(), sites, sizes, began, seconds))

    def op(
        self, site: Any, kernel: Kernel, arrays: Sequence[Any], sizes: Sizes | None = None
    ) -> Any:
        """A hook that Wingrad calls to run and time one kernel."""
        start = perf_counter()
        result = kernel(*arrays)
        if _CUDA in modules:
            _wait_for_gpus()
        end = perf_counter()
        is_view = site.op in _MAY_NOT_COPY and _share_memory(result, arrays[0])
        self._ops.extend((get_ident(), start, end, site, sizes, is_view))
        return result

    def scope(self, owner: object, start: float) -> None:
        """A hook that Wingrad calls as a layer or a named block ends."""
        self._scopes.extend((get_ident(), start, perf_counter(), owner))


def _wait_for_gpus() -> None:
    for gpu in backend("cuda").gpus_in_use():
        gpu.synchronize()


def _share_memory(result: Any, source: Any) -> bool:
    if isinstance(result, DeviceArray):
        return (result.base or result) is (source.base or source)
    return np.may_share_memory(result, source)


def record_function(name: str) -> AbstractContextManager[None]:
    """Put `name` before the names of a block's ops, and mark it in the trace. Also a decorator.

    ```python
    with wg.profiler.profile() as profiled, wg.profiler.record_function("loss"):
        wg.rand(64, 64).exp()
    assert all(row.name.startswith("loss/") for row in profiled.report().rows)
    ```
    """
    return observation.within(name)
