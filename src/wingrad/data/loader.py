"""The DataLoader: passes over a dataset that can be repeated exactly, from any batch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count, islice, repeat
from multiprocessing.context import BaseContext
from operator import index, is_
from typing import Any, Generic, TypeVar

from wingrad.data.arguments import whole_number
from wingrad.data.collate import default_collate, default_convert
from wingrad.data.datasets import IterableDataset, size_of
from wingrad.data.fetching import IndexedFetcher, Stream, StreamFetcher, Task
from wingrad.data.randomness import keyed_streams, reseed, stream
from wingrad.data.samplers import BatchSampler, RandomSampler, SequentialSampler, count_batches
from wingrad.data.workers import Fetch, Key, WorkerInfo, Workers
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
        multiprocessing_context: str | BaseContext | None = None,
        generator: generators.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,  # False only allows another order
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
        if persistent_workers and not num_workers:
            raise ArgumentError("persistent_workers needs num_workers of 1 or more")
        _start_method(multiprocessing_context)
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
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.persistent_workers, self.in_order = persistent_workers, in_order
        # Persistent workers between two passes, with the settings for which they were started.
        self._idle: tuple[Workers, tuple[Any, ...]] | None = None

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
        when the result is used up, closed or dropped, unless they are persistent.
        """
        return self._iterate(start, iter)

    def _iterate(self, start: int, choose: Callable[[Iterator[Task]], Iterator[Task]]) -> Batches:
        start = whole_number("start", start)
        key = (index(self.seed), whole_number("epoch", self.epoch))
        self.epoch += 1
        if isinstance(self.dataset, IterableDataset):
            return _after(start, self._load(repeat(None), key))
        return self._load(choose(islice(self._tasks(key), start, None)), key)

    def _tasks(self, key: Key) -> Iterator[Task]:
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

    def _load(self, tasks: Iterator[Any], key: Key) -> Batches:
        if self.num_workers:
            yield from self._load_in_workers(tasks, key)
            return
        fetch = self._fetcher()(key)
        for task in tasks:
            if (batch := fetch(task)) is Stream.ENDED:
                return
            yield batch

    def _fetcher(self) -> Callable[[Key], Fetch]:
        collate = self.collate_fn if self._is_batched else partial(_collate_one, self.collate_fn)
        if isinstance(self.dataset, IterableDataset):
            sizes = self.batch_size or 1, self.drop_last
            return partial(StreamFetcher, self.dataset, collate, *sizes)
        return partial(IndexedFetcher, self.dataset, collate, self._is_batched)

    def _load_in_workers(self, tasks: Iterator[Any], key: Key) -> Batches:
        def assign(worker: int) -> None:
            for task in islice(tasks, 1):
                workers.assign(worker, task)

        with self._workers() as workers:
            workers.begin(key)
            for worker in [*range(self.num_workers)] * self.prefetch_factor:
                assign(worker)
            while workers.owing:
                worker, batch = workers.receive()
                if batch is not Stream.ENDED:
                    assign(worker)
                    yield batch

    @contextmanager
    def _workers(self) -> Iterator[Workers]:
        """A pass has them to itself. Persistent ones then wait for the next, unless it failed."""
        setup = self.dataset, self.collate_fn, self.num_workers, self.batch_size, self.timeout
        idle, self._idle = self._idle, None
        if idle and idle[0].are_ours() and all(map(is_, idle[1], setup)):
            workers = idle[0]
        else:
            workers = self._new_workers()
        del idle
        try:
            with suppress(GeneratorExit):  # the loop was left, which is no failure
                yield workers
        except BaseException:
            workers.close()
            raise
        if self.persistent_workers and self._idle is None:
            self._idle = workers, setup
        else:
            workers.close()

    def _new_workers(self) -> Workers:
        workers = Workers(_start_method(self.multiprocessing_context), self.timeout)
        try:
            for number in range(self.num_workers):
                info = WorkerInfo(number, self.num_workers, 0, self.dataset)
                workers.start(info, self._fetcher(), self.worker_init_fn)
        except BaseException:
            workers.close()
            raise
        return workers

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": None}


def _collate_one(convert: Callable[[Any], Any], samples: list[Any]) -> Any:
    return convert(samples[0])


def _start_method(context: str | BaseContext | None) -> str:
    name = context.get_start_method() if isinstance(context, BaseContext) else context
    if name not in (None, "fork", "spawn", "forkserver"):
        raise ArgumentError(f"multiprocessing_context is 'fork' or 'spawn', not {context!r}")
    # A worker watches its parent, so it cannot be a server's child. Spawning is as clean.
    return "fork" if name == "fork" or (name is None and sys.platform == "linux") else "spawn"


def _generator_of(sampler: object) -> generators.Generator | None:
    generator = getattr(sampler, "generator", None)
    return generator if isinstance(generator, generators.Generator) else None


def _drawn_under(key: Key, batches: Iterator[Any]) -> Iterator[Any]:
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
