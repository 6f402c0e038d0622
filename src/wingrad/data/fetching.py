"""Loading one batch, with random numbers that depend only on its place in the pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import count
from typing import Any, NamedTuple

from wingrad.data.collate import default_collate, row_major
from wingrad.data.columns import is_column, mapped
from wingrad.data.datasets import Subset, TensorDataset
from wingrad.data.randomness import keyed_streams, reseed
from wingrad.data.samplers import in_batches
from wingrad.data.tables import TextTable
from wingrad.data.workers import Key, get_worker_info
from wingrad.ops.creation import tensor


class Stream(Enum):
    ENDED = "no batch is left"


class Task(NamedTuple):
    position: int  # how many samples of the pass come before these
    indices: list[Any]
    part: slice | None = None  # of the batch, where a rank wants no more


@dataclass
class IndexedFetcher:
    dataset: Any
    collate: Callable[[list[Any]], Any]
    is_batched: bool
    key: Key

    def __call__(self, task: Task) -> Any:
        dataset, indices = self.dataset, task.indices
        # Methods are compared, and not classes, since a subclass may transform its samples.
        while (getter := type(dataset).__getitem__) is Subset.__getitem__:
            if any(isinstance(index, list) for index in indices):
                break
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
        if getter is TensorDataset.__getitem__ and self.collate is default_collate and indices:
            return [row_major(column) for column in dataset[tensor(indices)]]
        with keyed_streams():
            if getter in (TensorDataset.__getitem__, TextTable.__getitem__):  # they draw nothing
                samples = [dataset[index] for index in indices]
            elif self.is_batched and (read := getattr(type(dataset), "__getitems__", None)):
                reseed(*self.key, "sample", task.position)
                samples = read(dataset, indices)
            else:
                samples = []
                for position, index in enumerate(indices, task.position):
                    reseed(*self.key, "sample", position)
                    samples.append(dataset[index])
            reseed(*self.key, "collate", task.position)
            return self.collate(samples) if task.part is None else self._part(samples, task.part)

    def _part(self, samples: list[Any], part: slice) -> Any:
        """Cut from the whole batch, so that it is padded or mixed as in one process.

        A batch with a part that has no axis of samples cannot be cut, and is collated apart.
        """
        whole = self.collate([mapped(lambda leaf: leaf, each) for each in samples])  # it may pop
        apart = self.collate(samples[part])
        counts = len(samples), len(samples[part])

        def cut(leaf: Any, own: Any) -> Any:
            if leaf is None:
                return None
            shapes = (getattr(x, "shape", (len(x),) if is_column(x) else ()) for x in (leaf, own))
            axis = [*zip(*shapes, strict=True)].index(counts)  # 1 in sequences that are time-major
            return leaf[(*[slice(None)] * axis, part)] if axis else leaf[part]

        try:
            return mapped(cut, whole, apart)
        except (KeyError, ValueError):
            return apart


@dataclass
class StreamFetcher:
    """Each call gives the next batch of an IterableDataset. Every worker has a copy of its own."""

    dataset: Any
    collate: Callable[[list[Any]], Any]
    batch_size: int
    drop_last: bool
    key: Key
    _batches: Iterator[list[Any]] | None = None

    def __call__(self, _: None) -> Any:
        if self._batches is None:
            self._batches = in_batches(self._samples(), self.batch_size, self.drop_last)
        with keyed_streams():
            samples = next(self._batches, None)
            return Stream.ENDED if samples is None else self.collate(samples)

    def _samples(self) -> Iterator[Any]:
        worker = get_worker_info()
        key = (*self.key, "stream", worker.id if worker else 0)
        reseed(*key)
        samples = iter(self.dataset)
        for position in count():
            reseed(*key, position)
            if (sample := next(samples, Stream.ENDED)) is Stream.ENDED:
                return
            yield sample
