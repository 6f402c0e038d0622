"""The DataLoader: passes over a dataset that can be repeated exactly, from any batch."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import count, islice, repeat
from operator import index
from typing import Any, Generic, TypeVar

from wingrad.data.arguments import whole_number
from wingrad.data.collate import default_collate, default_convert
from wingrad.data.datasets import IterableDataset, size_of
from wingrad.data.fetching import IndexedFetcher, Stream, StreamFetcher, Task
from wingrad.data.randomness import keyed_streams, reseed, stream
from wingrad.data.samplers import BatchSampler, RandomSampler, SequentialSampler, count_batches
from wingrad.data.workers import WorkerInfo, Workers
from wingrad.errors import ArgumentError, DTypeError
from wingrad.ops import generator as generators

T_co = TypeVar("T_co", covariant=True)
Batches = Generator[Any, None, None]


class DataLoader(Generic[T_co]):
    """Batches of a dataset, with the arguments of PyTorch's loader.

    A pass is a function of `seed` and `epoch`, which may both be set: they decide the order, and
    the random numbers drawn while each sample is loaded, whatever the number of workers.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,  # a hint in PyTorch too; batches stay in ordinary memory
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: str | None = None,
        generator: generators.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        has_order = bool(shuffle) or sampler is not None
        if not is_stream and not hasattr(type(dataset), "__getitem__"):
            raise DTypeError(
                f"a dataset has __getitem__ or is an IterableDataset, unlike this "
                f"{type(dataset).__name__}; make a list of it"
            )
        if is_stream and (has_order or batch_sampler is not None):
            raise ArgumentError("an IterableDataset has its own order; drop shuffle and samplers")
        if shuffle and sampler is not None:
            raise ArgumentError("the sampler decides the order; drop shuffle=True")
        if batch_sampler is not None and (has_order or drop_last or batch_size != 1):
            raise ArgumentError(
                "batch_sampler decides the batches; drop batch_size, shuffle, sampler and drop_last"
            )
        if batch_size is None and drop_last:
            raise ArgumentError("drop_last needs a batch_size")
        if persistent_workers:
            raise ArgumentError("persistent_workers=True is not supported; leave it out")
        if multiprocessing_context not in (None, "fork", "spawn"):
            raise ArgumentError(
                f"multiprocessing_context is 'fork' or 'spawn', not {multiprocessing_context!r}"
            )
        if timeout < 0:
            raise ArgumentError(f"the timeout must be 0 (none) or more seconds, not {timeout}")
        if not num_workers and (timeout or prefetch_factor is not None):
            raise ArgumentError("timeout and prefetch_factor need num_workers of 1 or more")

        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, 1)
        if not is_stream and batch_sampler is None:
            if sampler is None:
                sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
            if batch_size is not None:
                batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self._is_batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._is_batched else default_convert)
        self.num_workers = whole_number("num_workers", num_workers)
        self.prefetch_factor = (
            2 if prefetch_factor is None else whole_number("prefetch_factor", prefetch_factor, 1)
        )
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.multiprocessing_context = multiprocessing_context

        order = getattr(batch_sampler, "sampler", sampler)
        self.generator = generator or _generator_of(order)
        self.seed = int(stream(self.generator).integers(2**63))
        self.epoch = 0

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(size_of(self.dataset), self.batch_size or 1, self.drop_last)
        return size_of(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Batches:
        return self.iterate()

    def iterate(self, start: int = 0) -> Batches:
        """Pass number `epoch`, from batch number `start`. The call itself adds 1 to `epoch`.

        The batches before `start` are not loaded, except from an IterableDataset. The workers end
        when the result is used up, closed or dropped.
        """
        return self._iterate(start, iter)

    def _iterate(self, start: int, choose: Callable[[Iterator[Task]], Iterator[Task]]) -> Batches:
        start = whole_number("start", start)
        key = (index(self.seed), whole_number("epoch", self.epoch))
        self.epoch += 1
        collate = self.collate_fn if self._is_batched else self._collate_one
        if isinstance(self.dataset, IterableDataset):
            fetch = StreamFetcher(self.dataset, collate, key, self.batch_size or 1, self.drop_last)
            return _after(start, self._load(fetch, repeat(None), key))
        tasks = choose(islice(self._tasks(key), start, None))
        return self._load(IndexedFetcher(self.dataset, collate, key), tasks, key)

    def _collate_one(self, samples: list[Any]) -> Any:
        return self.collate_fn(samples[0])

    def _tasks(self, key: tuple[int, int]) -> Iterator[Task]:
        order: Any = self.batch_sampler
        if order is None:
            order = BatchSampler(self.sampler or (), 1, drop_last=False)
        with keyed_streams():
            reseed(*key, "order")
            batches = iter(order)
        # Our samplers have now drawn all that they need; others may draw as they go.
        parts = (order, getattr(order, "sampler", None))
        if any(type(part).__module__ != BatchSampler.__module__ for part in parts):
            batches = _drawn_under(key, batches)
        position = 0
        for indices in map(list, batches):
            yield Task(position, indices)
            position += len(indices)

    def _load(
        self, fetch: Callable[[Any], Any], tasks: Iterator[Any], key: tuple[int, int]
    ) -> Batches:
        if self.num_workers:
            yield from self._load_in_workers(fetch, tasks, key)
            return
        for task in tasks:
            if (batch := fetch(task)) is Stream.ENDED:
                return
            yield batch

    def _load_in_workers(
        self, fetch: Callable[[Any], Any], tasks: Iterator[Any], key: tuple[int, int]
    ) -> Batches:
        method = self.multiprocessing_context or ("fork" if sys.platform == "linux" else "spawn")
        owing: deque[int] = deque()  # the workers that have a task, in the order of the tasks

        def assign(worker: int) -> None:
            for task in islice(tasks, 1):
                workers.send(worker, task)
                owing.append(worker)

        with closing(Workers(method, self.timeout)) as workers:
            for worker in range(self.num_workers):
                seed = hash(key) % 2**62 + worker
                info = WorkerInfo(worker, self.num_workers, seed, self.dataset)
                workers.start(info, fetch, self.worker_init_fn)
            for worker in [*range(self.num_workers)] * self.prefetch_factor:
                assign(worker)
            while owing:
                worker = owing.popleft()
                if (batch := workers.receive(worker)) is not Stream.ENDED:
                    assign(worker)
                    yield batch


def _generator_of(sampler: object) -> generators.Generator | None:
    generator = getattr(sampler, "generator", None)
    return generator if isinstance(generator, generators.Generator) else None


def _drawn_under(key: tuple[int, int], batches: Iterator[Any]) -> Iterator[Any]:
    for number in count():
        with keyed_streams():
            reseed(*key, "order", number)
            if (indices := next(batches, None)) is None:
                return
            indices = list(indices)
        yield indices


def _after(start: int, batches: Batches) -> Batches:
    with closing(batches):
        yield from islice(batches, start, None)
