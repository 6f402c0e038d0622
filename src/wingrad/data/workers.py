"""Processes that load batches ahead of their use."""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from threading import Thread
from typing import Any, NoReturn

from wingrad.data.randomness import reseed
from wingrad.errors import WingradError

_POLL_SECONDS = 0.1
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any = field(repr=False)


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`; elsewhere None."""
    return _this_worker


class Workers:
    """Each worker answers its tasks in order, over a pipe of its own.

    They share no queue or lock, so one that is killed cannot leave the others or the parent stuck.
    """

    def __init__(self, start_method: str, timeout: float) -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        self._timeout, self._owner = timeout, os.getpid()
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []

    def start(
        self, info: WorkerInfo, fetch: Callable[[Any], Any], init: Callable[[int], None] | None
    ) -> None:
        ours, theirs = self._context.Pipe()
        self._pipes.append(ours)
        arguments = (theirs, self._owner, info, fetch, init)
        process = self._context.Process(target=_work, args=arguments, daemon=True)
        with theirs, _stop_signals_held():
            process.start()
            self._processes.append(process)

    def send(self, worker: int, task: Any) -> None:
        with suppress(ConnectionError):  # `receive` says how it died
            self._pipes[worker].send(task)

    def receive(self, worker: int) -> Any:
        pipe, began = self._pipes[worker], time.monotonic()
        while not pipe.poll(_POLL_SECONDS):
            for number, process in enumerate(self._processes):
                if not process.is_alive():
                    self._report_death(number)
            if 0 < self._timeout < time.monotonic() - began:
                raise WingradError(
                    f"data worker {worker} gave no batch within the timeout of {self._timeout} s; "
                    "raise the timeout, or use num_workers=0 to see where it waits"
                )
        try:
            answer = pipe.recv_bytes()
        except (EOFError, OSError):
            self._report_death(worker)
        batch, error = pickle.loads(answer)
        if error is not None:
            raise error
        return batch

    def close(self) -> None:
        if os.getpid() != self._owner:  # a forked child that collects its copy of a pass
            return
        with _stop_signals_held():
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()
            for pipe in self._pipes:
                pipe.close()

    def _report_death(self, worker: int) -> NoReturn:
        process = self._processes[worker]
        process.join(1)
        status = process.exitcode or 0
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        if status == -signal.SIGKILL:
            advice = "if memory ran out, use fewer workers or smaller batches"
        else:
            advice = "use num_workers=0 to see the cause"
        raise WingradError(
            f"data worker {worker} (process {process.pid}) {how}; {advice}"
        ) from None


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """A child starts with them held, so none reaches a handler that it took from the parent."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _work(
    pipe: Connection,
    parent: int,
    info: WorkerInfo,
    fetch: Callable[[Any], Any],
    init: Callable[[int], None] | None,
) -> None:
    from wingrad.backends.cpu.runtime import set_num_threads

    global _this_worker
    _this_worker = info
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent acts
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    gc.freeze()  # or the collector would write to, and so copy, every page of the parent's objects
    set_num_threads(1)

    # With a thread at each end of the pipe, loading never waits for the parent, nor it for loading.
    tasks: SimpleQueue[Any] = SimpleQueue()
    answers: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_relay, args=(pipe.recv, tasks.put), daemon=True).start()
    Thread(target=_relay, args=(answers.get, pipe.send_bytes), daemon=True).start()
    Thread(target=_exit_after, args=(parent,), daemon=True).start()
    reseed(info.seed)
    while True:
        task = tasks.get()
        try:
            if init is not None:
                init(info.id)
                init = None
            answer = pickle.dumps((fetch(task), None))
        except Exception as error:
            answer = pickle.dumps((None, _portable(error, info.id)))
        with suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()  # a worker ends by being killed
        answers.put(answer)


def _relay(get: Callable[[], Any], put: Callable[[Any], None]) -> NoReturn:
    try:
        while True:
            put(get())
    except (EOFError, OSError):
        pass
    except Exception:
        traceback.print_exc()
    os._exit(1)


def _exit_after(parent: int) -> NoReturn:
    # The pipe cannot tell: every process forked since it was made holds the parent's end open.
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _portable(error: Exception, worker: int) -> Exception:
    """`error`, or the nearest of its base classes that survives pickling with the same message."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    message = f"{type(error).__name__}: {error}"
    copy: Exception = Exception(message)
    for kind in (None, *type(error).__mro__):
        with suppress(Exception):
            candidate = pickle.loads(pickle.dumps(error if kind is None else kind(message)))
            if isinstance(candidate, Exception) and (kind or str(candidate) == str(error)):
                copy = candidate
                break
    copy.add_note(f"In data worker {worker}:\n{trace}")
    return copy
