"""Workers of dask.distributed for the leases: started here, or lent by a cluster that runs."""

from __future__ import annotations

import asyncio
import logging
import os
import warnings
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from wingrad import extras
from wingrad.errors import ArgumentError
from wingrad.plan.launch import keeper
from wingrad.plan.launch.keeper import Order

if TYPE_CHECKING:
    from wingrad.plan.launch.private import PrivateServers

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 120  # for a worker to come, or to come back
_CONNECT_SECONDS = 10  # to an address that may be mistyped


class WorkerLostError(Exception):
    pass


def _dask() -> Any:
    return extras.require("distributed", "plan", "wingrad launch")


class Cluster:
    """A lease gets the worker of its name, or else the one with the fewest leases."""

    def __init__(self, client: Any, environment: dict[str, str] | None = None) -> None:
        self._client, self._environment = client, environment
        self._names: dict[str, str] = {}  # of the workers, by their addresses
        self._held: dict[str, str] = {}  # addresses, by lease
        self._source = Path(keeper.__file__).read_text()

    async def watch(self) -> None:
        """Returns when the scheduler has gone."""
        while self._client.status == "running":
            try:
                self._names = await self._client.run_on_scheduler(
                    lambda dask_scheduler: {
                        at: str(x.name) for at, x in dask_scheduler.workers.items()
                    }
                )
            except OSError:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def open(self, lease: str) -> None:
        await self._worker_of(lease)

    async def close(self, lease: str) -> None:
        self._held.pop(lease, None)

    async def run(self, lease: str, order: Order) -> Order:
        worker, order = await self._worker_of(lease), order | {"environment": self._environment}
        task = self._client.submit(
            keeper.hand_over, self._source, order, workers=[worker], pure=False
        )
        answer = asyncio.ensure_future(task.result())
        try:
            # Dask would wait for ever for that worker to come back.
            while not answer.done() and worker in self._names:
                await asyncio.wait([answer], timeout=_POLL_SECONDS)
            if not answer.done() or isinstance(answer.exception(), _dask().KilledWorker):
                raise WorkerLostError
            return dict(answer.result())
        finally:
            answer.cancel()
            task.release()

    async def _worker_of(self, lease: str) -> str:
        for _ in range(int(_PATIENCE_SECONDS / _POLL_SECONDS)):
            if self._held.get(lease) in self._names:
                return self._held[lease]
            if (worker := self._choose(lease)) is None:
                await asyncio.sleep(_POLL_SECONDS)
            else:
                self._held[lease] = worker
        raise OSError(f"no worker came for {lease} in {_PATIENCE_SECONDS} s")

    def _named(self, lease: str) -> str | None:
        return next((address for address, name in self._names.items() if name == lease), None)

    def _choose(self, lease: str) -> str | None:
        load = Counter(self._held.values())
        worker = self._named(lease) or min(self._names, key=load.__getitem__, default=None)
        if worker is not None and load[worker]:
            warnings.warn(
                "there are fewer workers than leases, which now share them and their GPUs",
                stacklevel=1,
            )
        return worker


class _LocalCluster(Cluster):
    """A worker's process lives as long as its lease, and its nanny restarts it if it dies."""

    def __init__(self, client: Any, environment: dict[str, str], servers: PrivateServers) -> None:
        super().__init__(client, environment)
        self._servers = servers
        self.nannies: dict[str, Any] = {}

    async def open(self, lease: str) -> None:
        self.nannies[lease] = self._servers.nanny(self._client.scheduler.address, lease)
        await self.nannies[lease]
        await super().open(lease)

    async def close(self, lease: str) -> None:
        await super().close(lease)
        if lease in self.nannies:
            await self.nannies.pop(lease).close()

    def _choose(self, lease: str) -> str | None:
        return self._named(lease)


@asynccontextmanager
async def cluster_at(address: str | None) -> AsyncIterator[Cluster]:
    """Without an address, one of its own on this machine."""
    environment = dict(os.environ)  # before a nanny sets OMP_NUM_THREADS=1 and the like in it
    _dask()
    extras.require("cloudpickle", "plan", "wingrad launch").register_pickle_by_value(keeper)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if address is not None:
        async with _client_of(address, timeout=_CONNECT_SECONDS) as client:
            yield Cluster(client)
        return
    extras.require("cryptography", "plan", "wingrad launch")
    from wingrad.plan.launch.private import PrivateServers

    with TemporaryDirectory(prefix="wingrad-launch-", ignore_cleanup_errors=True) as scratch:
        servers = PrivateServers(scratch)
        options = {"security": servers.security, "timeout": _PATIENCE_SECONDS}
        async with (
            servers.scheduler() as scheduler,
            _client_of(scheduler.address, **options) as client,
        ):
            yield _LocalCluster(client, environment, servers)


@asynccontextmanager
async def _client_of(address: str, **options: Any) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        try:
            client = _dask().Client(address, asynchronous=True, set_as_default=False, **options)
            stack.push_async_exit(client)  # also if it cannot connect
            await client
        # Dask raises the last two where the address and its settings for TLS do not agree.
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ArgumentError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        yield client
