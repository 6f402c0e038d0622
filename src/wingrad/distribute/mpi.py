"""The ranks of an MPI job.

Every exchange begins with a meeting, at which the ranks compare what they have come for. So a rank
that has gone another way, or has ended, is an error with a name, and not a hang or a wrong sum.
"""

from __future__ import annotations

import atexit
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, TypeVar

import numpy as np

from wingrad import extras
from wingrad.core.device import CPU
from wingrad.core.device_array import device_of
from wingrad.core.op import Array
from wingrad.distribute import resources
from wingrad.distribute.group import Group, launched_sizes
from wingrad.errors import DistributedError
from wingrad.ranks import end_all, end_all_on_failure

_T = TypeVar("_T")

_LARGE = 1 << 16  # bytes from which a sum is bound by bandwidth, and MPI's own waiting is better
_SPIN_SECONDS, _LONGEST_NAP = 2e-4, 5e-3


class MpiGroup(Group):
    timeout = 1800.0

    def __init__(self) -> None:
        super().__init__()
        self._mpi = mpi = _start_mpi()
        self._world = extras.require("mpi4py.util.pkl5", "mpi", "MPI").Intracomm(
            mpi.COMM_WORLD.Dup()
        )
        self.rank, self.size = self._world.rank, self._world.size
        end_all_on_failure(self.rank, self.size, mpi.COMM_WORLD.Abort)
        # MPI moves data only inside its calls, so a sum overlaps with work only in another thread.
        self._sender = ThreadPoolExecutor(1, "wingrad-all-reduce")
        self._latest: Future[Array] | None = None
        self._nccl: Any = None
        self._has_parted = False
        hosts = self.gather(mpi.Get_processor_name(), "the start")
        self.machines = len(set(hosts))
        neighbours = [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]
        cores = self.gather(resources.usable_cpus(), "the start")
        sharing = sum(cores[rank] == cores[self.rank] for rank in neighbours)
        resources.take_share(neighbours.index(self.rank), sharing)
        atexit.register(self._leave)

    def sum(self, array: Array, what: str) -> Array:
        if device_of(array) != CPU:
            return self._start_on_gpu(array, what)()
        self._drain()
        return self._sum_on_host(array, what)

    def start_sum(self, array: Array, what: str) -> None:
        if device_of(array) != CPU:
            self._started.append(self._start_on_gpu(array, what))
        else:
            self._latest = self._sender.submit(self._sum_on_host, array, what)
            self._started.append(self._latest.result)

    def gather(self, value: _T, what: str) -> list[_T]:
        self._drain()
        self._meet(what)
        return list(self._world.allgather(value))

    def broadcast(self, value: _T, what: str) -> _T:
        self._drain()
        self._meet(what)
        received: _T = self._world.bcast(value if self.rank == 0 else None)
        return value if self.rank == 0 else received

    def _sum_on_host(self, array: Array, what: str) -> Array:
        self._meet(_with_size(what, array))
        source = np.asarray(array, np.promote_types(array.dtype, np.float32), order="C")
        total = np.empty_like(source)
        if source.nbytes >= _LARGE:
            self._world.Allreduce(source, total)
        else:
            self._wait(self._world.Iallreduce(source, total), what, self.timeout)
        return total.astype(array.dtype, copy=False)

    def _start_on_gpu(self, array: Any, what: str) -> Callable[[], Array]:
        if self._nccl is None:
            from wingrad.backends.cuda.nccl import Nccl

            broadcast = partial(self.broadcast, what="the start of NCCL")
            self._nccl = Nccl(array.device, self.rank, self.size, broadcast)
        self._drain()
        self._meet(f"{_with_size(what, array)} on a GPU")
        return self._nccl.start_sum(array)  # type: ignore[no-any-return]

    def _drain(self) -> None:
        """Exchanges take place in the order in which they were asked for, one at a time."""
        if (latest := self._latest) is not None:
            self._latest = None
            latest.result()

    def _meet(self, what: str, timeout: float | None = None) -> None:
        if self._has_parted:
            raise DistributedError(f"the ranks have come apart before {what}")
        mark = zlib.crc32(ascii(what).encode())
        own, extremes = np.array([mark, -mark]), np.empty(2, np.int64)
        request = self._world.Iallreduce(own, extremes, self._mpi.MAX)
        self._wait(request, what, timeout or self.timeout)
        if extremes[0] != -extremes[1]:
            self._has_parted, places = True, defaultdict(list)
            for rank, place in enumerate(self._world.allgather(what)):
                places[place].append(rank)
            found = (f"{named(ranks)} at {place}" for place, ranks in places.items())
            raise DistributedError(
                f"the ranks have come apart: {'; '.join(found)}. All must take the same steps"
            )

    def _wait(self, request: Any, what: str, timeout: float) -> None:
        """MPI's own waiting spins, which takes the core from the backward pass or another rank."""
        start = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - start) > timeout:
                self._has_parted = True
                raise DistributedError(
                    f"the other ranks have not come to {what} within {timeout:g} s; if one is only "
                    "slow, raise the strategy's timeout"
                )
            time.sleep(0 if waited < _SPIN_SECONDS else min(waited / 16, _LONGEST_NAP))

    def _leave(self) -> None:
        if self._has_parted:  # the script has caught the error, but MPI could not end cleanly
            end_all("the ranks have come apart")
        with suppress(DistributedError):  # those that still wait for this rank raise it too
            self._meet("the end of the script", inf)


def named(ranks: list[int]) -> str:
    more = f" and {len(ranks) - 4} more" * (len(ranks) > 4)
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:4]))}{more}"


def _with_size(what: str, array: Array) -> str:
    return f"{what} ({array.size:,} {array.dtype.name})"


def _start_mpi() -> Any:
    mpi = extras.require("mpi4py.MPI", "mpi", "training on several ranks")
    if mpi.COMM_WORLD.size not in (sizes := launched_sizes()).values():
        said = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise DistributedError(
            f"{max(sizes.values())} ranks were started, but {mpi.get_vendor()[0]} sees "
            f"{mpi.COMM_WORLD.size}; use the mpiexec that belongs to it, or `srun --mpi=pmi2`. "
            f"If this process is meant to train alone, unset {said}"
        )
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise DistributedError("MPI must be started with MPI_THREAD_SERIALIZED or more")
    return mpi
