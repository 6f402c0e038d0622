"""Running a plan's jobs in their order, each on its lease's worker."""

from __future__ import annotations

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from wingrad.errors import ArgumentError, DistributedError
from wingrad.plan.launch.clusters import Cluster, WorkerLostError, cluster_at
from wingrad.plan.launch.journal import Journal
from wingrad.plan.launch.state import journal_in
from wingrad.plan.launch.steps import Rental, Step, keys_of
from wingrad.plan.plans import Lease, Terms
from wingrad.plan.validation import peak
from wingrad.text import nearest

MOST_LOCAL_WORKERS = 64
_MOST_LOSSES = 3  # of its worker, which are not the job's fault and so no retries
_NOTE_SECONDS = 2


class Status(StrEnum):
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass
class Outcome:
    name: str
    status: Status
    planned_s: int
    actual_s: float | None
    attempts: int  # in this launch; 0 for a job that an earlier one has done
    cause: str | None
    log: str


@dataclass
class Report:
    """The time and the cost include those of earlier launches."""

    seconds: float
    cost: float
    jobs: list[Outcome]


def launch(
    rentals: Sequence[Rental],
    terms: Terms,
    *,
    plan: Path,
    state: Path,
    scheduler: str | None,
    retries: int,
    rerun: Sequence[str],
    announce: Callable[[str], object],
) -> Report:
    names = {step.job.name for rental in rentals for step in rental.steps}
    for name in rerun:
        if name not in names:
            raise ArgumentError(f"--rerun: {plan} has no job {name!r}; {nearest(name, names)}")
    at_once = peak((x.lease.start_s, x.lease.end_s, 1) for x in rentals)
    if scheduler is None and at_once > MOST_LOCAL_WORKERS:
        raise ArgumentError(
            f"the plan holds {at_once} leases at once, and the local cluster has at most "
            f"{MOST_LOCAL_WORKERS} workers; give --scheduler"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if (
        scheduler is None
        and visible
        and any(x.lease.gpus > visible.count(",") + 1 for x in rentals)
    ):
        announce(f"a lease has more GPUs than CUDA_VISIBLE_DEVICES={visible}; its jobs share those")
    with journal_in(state, plan, announce) as journal:
        if rerun:
            journal.rerun(rerun)
        return asyncio.run(_Launch(rentals, terms, journal, retries, announce).run(scheduler))


class _Launch:
    def __init__(
        self,
        rentals: Sequence[Rental],
        terms: Terms,
        journal: Journal,
        retries: int,
        announce: Callable[[str], object],
    ) -> None:
        self._rentals, self._terms, self._journal = rentals, terms, journal
        self._retries, self._announce = retries, announce
        self._steps = sorted(
            (step for x in rentals for step in x.steps), key=lambda x: x.job.start_s
        )
        self._keys = keys_of(rentals, journal.reruns)
        self._outcomes: dict[str, Outcome] = {}
        self._ended: dict[str, asyncio.Event] = defaultdict(asyncio.Event)  # by job
        self._closed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)  # by lease
        self._opened_at: dict[Lease, float] = {}
        self._closed_at: dict[Lease, float] = {}

    async def run(self, scheduler: str | None) -> Report:
        for step in self._steps:
            if (seconds := self._journal.seconds_of(step, self._keys[step.job.name])) is not None:
                self._end(step, Status.DONE, seconds)
        self._ended.clear()
        if done := len(self._outcomes):
            self._announce(
                f"{done:,} of {len(self._steps):,} jobs are done, as {self._journal.folder} records"
            )
        try:
            if done < len(self._steps):
                async with cluster_at(scheduler) as cluster:
                    await self._supervise(cluster)
        finally:
            spent = self._note()
        return Report(*spent, [self._outcomes[step.job.name] for step in self._steps])

    async def _supervise(self, cluster: Cluster) -> None:
        watch = asyncio.ensure_future(cluster.watch())
        leases = [asyncio.ensure_future(self._rent(each, cluster)) for each in self._rentals]
        work = asyncio.gather(*leases)
        try:
            while not work.done():
                await asyncio.wait([work], timeout=_NOTE_SECONDS)
                self._note()
                if watch.done():
                    raise OSError("the scheduler has gone")
            work.result()
        except OSError as error:
            raise DistributedError(
                f"{error}; launch again to go on from the finished jobs"
            ) from None
        finally:
            for task in (watch, *leases):
                task.cancel()
            await asyncio.gather(watch, work, *leases, return_exceptions=True)

    def _note(self) -> tuple[float, float]:
        now = time.monotonic()
        spans = [(x, start, self._closed_at.get(x, now)) for x, start in self._opened_at.items()]
        cost = (
            sum(x.price_per_hour * self._terms.billed(end - start) for x, start, end in spans)
            / 3600
        )
        is_over = len(self._closed_at) == len(self._rentals)
        end = max((end for *_, end in spans), default=now) if is_over else now
        return self._journal.spend(end - min(self._opened_at.values(), default=end), cost)

    async def _rent(self, rental: Rental, cluster: Cluster) -> None:
        """What need not run still takes its turn, as others follow it."""
        lease, running = rental.lease, []
        await _all(self._closed[each] for each in rental.follows)
        try:
            for step in rental.steps:
                await _all(self._ended[name] for name in (*step.job.after, *step.follows))
                name = step.job.name
                lacking = [n for n in step.job.after if self._outcomes[n].status != Status.DONE]
                if name in self._outcomes:
                    self._ended[name].set()
                elif lacking:
                    self._announce(f"skipped {name!r}, as it needs {lacking[0]!r}")
                    self._end(step, Status.SKIPPED, cause=f"it needs {lacking[0]!r}")
                else:
                    if lease not in self._opened_at:
                        await self._pause(rental)
                        self._opened_at[lease] = time.monotonic()
                        await cluster.open(lease.id)
                    running.append(asyncio.ensure_future(self._attempt(step, lease, cluster)))
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()
            self._closed_at[lease] = time.monotonic()
            await cluster.close(lease.id)
        self._closed[lease.id].set()

    async def _pause(self, rental: Rental) -> None:
        if rental.pause is not None and rental.steps[0].job.name not in self._outcomes:
            seconds, name = rental.pause
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended[name].wait(), seconds)

    async def _attempt(self, step: Step, lease: Lease, cluster: Cluster) -> None:
        job, failures, losses = step.job, 0, 0
        while True:
            attempt, seconds = failures + losses + 1, None
            self._announce(
                f"started {job.name!r} on {lease.id}" + f", attempt {attempt}" * (attempt > 1)
            )
            try:
                result = await cluster.run(lease.id, self._order(step, lease, attempt))
                seconds, status = result["seconds"], result["exit_status"]
                if not status:
                    self._announce(f"finished {job.name!r} in {seconds:,.1f} s")
                    return self._end(step, Status.DONE, seconds, attempt)
                cause = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
                failures += 1
            except WorkerLostError:
                cause, losses = "its worker died", losses + 1
            except Exception as error:  # whatever the worker has raised
                cause, failures = str(error), failures + 1
            self._announce(f"{job.name!r} failed: {cause}; see {self._journal.log(step)}")
            if failures > self._retries or losses > _MOST_LOSSES:
                return self._end(step, Status.FAILED, seconds, attempt, cause)

    def _order(self, step: Step, lease: Lease, attempt: int) -> dict[str, object]:
        facts = {
            "JOB": step.job.name,
            "LEASE": lease.id,
            "RESOURCE": step.job.resource,
            "ATTEMPT": attempt,
        }
        return {
            "command": step.job.run,
            "key": self._keys[step.job.name],
            "folder": self._journal.workdir.path,
            "gpus": step.job.gpu_ids,
            "variables": {f"WINGRAD_{name}": str(value) for name, value in facts.items()},
            "heading": f"attempt {attempt} on {lease.id}",
            "log": str(self._journal.log(step)),
            "receipt": str(self._journal.receipt(step)),
        }

    def _end(
        self,
        step: Step,
        status: Status,
        seconds: float | None = None,
        attempts: int = 0,
        cause: str | None = None,
    ) -> None:
        job, log = step.job, str(self._journal.log(step))
        self._outcomes[job.name] = Outcome(
            job.name, status, job.end_s - job.start_s, seconds, attempts, cause, log
        )
        self._ended[job.name].set()


async def _all(events: Iterable[asyncio.Event]) -> None:
    for event in events:
        await event.wait()
