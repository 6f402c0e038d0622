"""Starting the ranks of one machine, and ending them all.

MPICH's `mpiexec.gforker` connects them; unlike its `mpiexec`, it opens no port. It starts a
`supervisor.py` for each, from which the launcher learns how that rank has ended.
"""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import NamedTuple

from wingrad import extras
from wingrad.distribute import resources, supervisor
from wingrad.distribute.group import launched_sizes
from wingrad.errors import ArgumentError, DistributedError, MissingDependencyError
from wingrad.ranks import SUPERVISED

MOST_RANKS = 256
_GRACE = 0.5  # seconds for the other ranks to end by themselves
# All ranks are on this machine, so none needs to be reached from outside it.
_LOOPBACK = {
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


class Failure(NamedTuple):
    rank: int
    code: int  # negative for a signal

    @property
    def status(self) -> int:
        return self.code if self.code > 0 else 128 - self.code

    def __str__(self) -> str:
        if self.code > 0:
            return f"rank {self.rank} exited with status {self.code}"
        hint = " (as happens when memory runs out)" * (self.code == -signal.SIGKILL)
        return f"rank {self.rank} was killed by {signal.Signals(-self.code).name}{hint}"


def launch(command: Sequence[str], ranks: int) -> Failure | None:
    """Run `command` as so many ranks, and return the first failure."""
    if not 1 <= ranks <= MOST_RANKS:
        raise ArgumentError(f"one machine takes 1 to {MOST_RANKS} ranks, not {ranks}")
    if launched_sizes():
        raise ArgumentError("this process is a rank already; leave out `wingrad distribute`")
    mpiexec, shares = _mpiexec(), resources.shares(ranks)
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        streams = [os.dup(each) for each in range(3)]  # past mpiexec, so a terminal stays one
        for each in streams:
            stack.callback(os.close, each)
        orders = json.dumps({"line": theirs.fileno(), "streams": streams, "shares": shares})
        process = subprocess.Popen(
            [mpiexec, "-n", str(ranks), sys.executable, "-IS", supervisor.__file__],
            env=_LOOPBACK
            | os.environ
            | {SUPERVISED: orders, supervisor.COMMAND: json.dumps(command)},
            pass_fds=[theirs.fileno(), *streams],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            # It would answer these by killing the ranks, which want to save a checkpoint first.
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, supervisor.PASSED_ON),
        )
        theirs.close()
        try:
            with _passing_signals_to(process.pid):
                return _first_failure(ours, ranks)
        finally:
            _signal(process.pid, signal.SIGKILL)
            process.wait()


def _mpiexec() -> str:
    found = shutil.which("mpiexec.gforker", path=sysconfig.get_path("scripts"))
    found = found or shutil.which("mpiexec.gforker")
    if found is None or find_spec("mpi4py") is None:
        raise MissingDependencyError(
            f"wingrad distribute needs mpi4py and MPICH: run `{extras.install_command('mpi')}`"
        )
    return found


def _first_failure(line: socket.socket, ranks: int) -> Failure | None:
    failure: Failure | None = None
    deadline: float | None = None
    with line.makefile("rb", buffering=0) as reports:
        for _ in range(ranks):
            wait = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not select.select([line], [], [], wait)[0] or not (report := reports.readline()):
                if failure is None:
                    raise DistributedError("mpiexec has ended, and the ranks with it")
                break
            rank, code = map(int, report.split())
            if code and failure is None:
                failure, deadline = Failure(rank, code), time.monotonic() + _GRACE
    return failure


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


@contextmanager
def _passing_signals_to(group: int) -> Iterator[None]:
    previous = {
        number: signal.signal(number, lambda number, _: _signal(group, number))
        for number in supervisor.PASSED_ON
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
