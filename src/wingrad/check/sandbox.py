"""A backend in a child process, under limits on time and memory.

This guards the run against a runtime's faults. It is no defence against a hostile one.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection, Pipe
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from onnx import helper

from wingrad import extras
from wingrad.check import relations
from wingrad.check.adapters import ADAPTERS, adapter_for
from wingrad.check.case import Case
from wingrad.check.stopwatch import Stopwatch
from wingrad.errors import ArgumentError, DeviceError, MissingDependencyError

_START_SECONDS = 120
_LAST_BYTES = 300  # of what a backend wrote before it crashed
_POLL_SECONDS = 0.02
_READINGS = 30  # of the stopwatch, within a time limit


class BackendError(Exception):
    """`kind` is "error", "crash", "hang" or "memory". An error has its class's name in `cause`."""

    def __init__(self, kind: str, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.kind, self.cause = kind, cause


def _greet(backend: Any) -> tuple[bool, bool]:
    """Run a first model, so that no case pays for what loads on first use.

    Returns whether the backend has gradients, and a control.
    """
    x = np.ones(1, np.float32)
    case = Case([helper.make_node("Relu", ["x"], ["y"])], {"x": x}, {}, ["y"], {"": 17})
    try:
        relations.direct(backend, case.model({"y": x}), [x])
    except DeviceError:
        raise
    except Exception:  # it need not have Relu, and the cases will say what else is wrong
        pass
    return hasattr(backend, "gradients"), hasattr(backend, "control")


def on_control(backend: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(backend.control, *arguments)


class Sandbox:
    def __init__(self, backend: str, memory: int) -> None:
        """`memory` is in bytes."""
        self.backend, self.adapter, self._memory = backend, adapter_for(backend), memory
        self._psutil = extras.require("psutil", "check", "the test lab")
        if (package := self.adapter.package) and not find_spec(package):
            command = extras.pip_command(package)
            raise MissingDependencyError(f"--backend {backend} needs {package}: run `{command}`")
        self._connection: Connection | None = None
        self._process: Any = None
        self._stderr = TemporaryFile(buffering=0)  # noqa: SIM115  # until `close`
        self._control, theirs = socket.socketpair()
        with theirs:
            self._parent = subprocess.Popen(
                [sys.executable, "-P", "-m", "wingrad.check.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                start_new_session=True,  # Ctrl-C is for the lab, which then writes its report
            )
        self._messages = Connection(os.dup(self._control.fileno()))
        preload = [__name__, *self.adapter.preloaded]
        self._messages.send((self.adapter.target, preload, [*sys.path, os.getcwd()]))
        self.has_gradients = self.has_control = False  # known after `start`

    def start(self) -> None:
        """Wait for a worker. Until the first call, the child loads while the caller works."""
        if self._connection is not None:
            return
        self._connection, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        self._process = self._psutil.Process(self._messages.recv())
        try:
            self.has_gradients, self.has_control = self.call(_greet, seconds=_START_SECONDS)
        except BackendError as error:
            if error.cause == DeviceError.__name__:
                raise DeviceError(str(error)) from None
            remedy = (
                "raise --memory"
                if error.kind == "memory"
                else f"give one of {', '.join(ADAPTERS)}, or a module that Python can import and "
                "that has ONNX's `prepare(model).run(inputs)`"
            )
            raise ArgumentError(
                f"cannot start the backend {self.backend!r}: {error}; {remedy}"
            ) from None

    def call(self, function: Callable[..., Any], *arguments: Any, seconds: float) -> Any:
        """`function(backend, *arguments)`, computed in the child."""
        self.start()
        assert self._connection is not None
        self._stderr.truncate(self._stderr.seek(0))  # the child shares the position
        try:
            self._connection.send((function, arguments))
            self._wait(self._connection, seconds)
            has_succeeded, result = self._connection.recv()
        except (EOFError, ConnectionError):
            raise BackendError("crash", _ending(self.restart()) + self._last_words()) from None
        except BaseException:
            self.restart()
            raise
        if has_succeeded:
            return result
        cause, message = result
        kind = "memory" if cause == "MemoryError" else "error"
        raise BackendError(kind, " ".join(message.split()) or cause, cause)

    def _last_words(self) -> str:
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
        words = self._stderr.read().decode(errors="replace").split()
        return f", after {' '.join(words)!r}" if words else ""

    def _wait(self, connection: Connection, seconds: float) -> None:
        stopwatch = Stopwatch(self._process)
        while not connection.poll(_POLL_SECONDS):
            with suppress(self._psutil.Error):  # it has just died, which the pipe will tell
                if self._process.memory_info().rss > self._memory:
                    raise BackendError("memory", f"took more than {self._memory >> 20} MiB")
            if stopwatch.read(seconds / _READINGS) > seconds and not connection.poll():
                raise BackendError("hang", f"gave no answer in {seconds:.3g} s")

    def restart(self) -> int:
        """End the worker and return its exit code. The next call gets a new one."""
        if self._connection is None:
            return 0
        self._control.send(b".")
        code = int(self._messages.recv())
        self._connection.close()
        self._connection = None
        return code

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._messages.close()
        self._control.close()
        self._stderr.close()
        if self._process is None:  # it is still loading, and has no worker to end
            self._parent.kill()
        self._parent.wait()


def _ending(code: int) -> str:
    return f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
