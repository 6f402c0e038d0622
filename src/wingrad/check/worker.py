"""The child processes in which a backend runs: `python -m wingrad.check.worker DESCRIPTOR`.

The first only imports what is slow to import, and forks a worker whenever it is asked to. So a
crash or a hang costs milliseconds and not a new interpreter, and shrinking one is affordable.
"""

from __future__ import annotations

import os
import pkgutil
import resource
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NoReturn


def load(target: str) -> Any:
    found = pkgutil.resolve_name(target)
    backend = found if hasattr(found, "prepare") else getattr(found, "Backend", None)
    if not hasattr(backend, "prepare"):
        raise TypeError("it has no function prepare(model)")
    return backend


def _serve(connection: Connection, target: str) -> NoReturn:
    """Answer each `(function, arguments)` with `function(backend, *arguments)`, or its error."""
    backend = None
    try:
        while True:
            function, arguments = connection.recv()
            try:
                backend = backend or load(target)
                connection.send((True, function(backend, *arguments)))
            except Exception as error:
                connection.send((False, (type(error).__name__, str(error))))
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    finally:
        os._exit(0)


def main(control: socket.socket) -> None:
    messages = Connection(os.dup(control.fileno()))
    target, preload, path = messages.recv()
    sys.path[:] = path
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for module in preload:
        with suppress(Exception):  # the worker will meet it again, and can report it
            import_module(module)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if not (worker := os.fork()):
            control.close()
            messages.close()
            os.setpgid(0, 0)
            _serve(Connection(descriptors[0]), target)
        os.close(descriptors[0])
        try:
            messages.send(worker)
            control.recv(1)  # the word to stop, or the end of the parent
        finally:
            for kill in (os.killpg, os.kill):  # the first for what the worker has started
                with suppress(ProcessLookupError, PermissionError):
                    kill(worker, signal.SIGKILL)
        messages.send(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError):
        main(socket.socket(fileno=int(sys.argv[1])))
