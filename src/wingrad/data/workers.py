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
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from threading import Thread
from typing import Any, NoReturn
from weakref import finalize

from wingrad.data.randomness import loaded_pytorch, reseed
from wingrad.errors import WingradError

_POLL_SECONDS = 0.1
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


Key = tuple[int, int]  # of a pass: the seed and the epoch
Fetch = Callable[[Any], Any]


@dataclass(frozen=True)
class _NewPass:
    key: Key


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
    They serve one pass after another, until they are closed or dropped.
    """

    def __init__(self, start_method: str, timeout: float) -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        self._timeout, self._owner = timeout, os.getpid()
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []
        self.owing: deque[int] = deque()  # the workers that have a task, in the order of the tasks
        self.close = finalize(self, _end, self._owner, self._processes, self._pipes)

    def are_ours(self) -> bool:
        """Not so in a process that has been forked since they started."""
        return os.getpid() == self._owner

    def start(
        self, info: WorkerInfo, fetcher: Callable[[Key], Fetch], init: Callable[[int], None] | None
    ) -> None:
        ours, theirs = self._context.Pipe()
        self._pipes.append(ours)
        arguments = (theirs, self._owner, info, fetcher, init)
        process = self._context.Process(target=_work, args=arguments, daemon=True)
        with theirs, _stop_signals_held():
            process.start()
            self._processes.append(process)

    def begin(self, key: Key) -> None:
        """Start a pass, and drop what was loaded ahead for one that was left unfinished."""
        while self.owing:
            self._answer(self.owing.popleft())
        for worker in range(len(self._pipes)):
            self._send(worker, _NewPass(key))

    def assign(self, worker: int, task: Any) -> None:
        self._send(worker, task)
        self.owing.append(worker)

    def receive(self) -> tuple[int, Any]:
        """The worker that had the oldest task, and its batch."""
        worker = self.owing.popleft()
        batch, error = pickle.loads(self._answer(worker))
        if error is not None:
            raise error
        return worker, batch

    def _send(self, worker: int, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` says how it died
            self._pipes[worker].send(message)

    def _answer(self, worker: int) -> bytes:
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
            return pipe.recv_bytes()
        except (EOFError, OSError):
            self._report_death(worker)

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


def _end(owner: int, processes: list[BaseProcess], pipes: list[Connection]) -> None:
    if os.getpid() != owner:  # a forked child that collects its copy of them
        return
    with _stop_signals_held():
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
        for pipe in pipes:
            pipe.close()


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
    fetcher: Callable[[Key], Fetch],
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
    if pytorch := loaded_pytorch():
        pytorch.set_num_threads(1)  # its pool of threads does not survive a fork

    # With a thread at each end of the pipe, loading never waits for the parent, nor it for loading.
    tasks: SimpleQueue[Any] = SimpleQueue()
    answers: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_relay, args=(pipe.recv, tasks.put), daemon=True).start()
    Thread(target=_relay, args=(answers.get, pipe.send_bytes), daemon=True).start()
    Thread(target=_exit_after, args=(parent,), daemon=True).start()
    while True:
        if isinstance(task := tasks.get(), _NewPass):
            _this_worker = replace(info, seed=hash(task.key) % 2**62 + info.id)
            reseed(_this_worker.seed)
            fetch = fetcher(task.key)
            continue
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
