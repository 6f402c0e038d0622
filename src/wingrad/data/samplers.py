"""The order in which samples are read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.data.arguments import whole_number
from wingrad.data.datasets import size_of
from wingrad.data.randomness import sampler_stream
from wingrad.errors import ArgumentError
from wingrad.ops.generator import Generator

T_co = TypeVar("T_co", covariant=True)


class Sampler(Generic[T_co]):
    """An order of indices. A subclass defines `__iter__`, and `__len__` where it can."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, from first to last."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return size_of(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in random order. Without replacement, none comes again before all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._count = None if num_samples is None else whole_number("num_samples", num_samples, 1)
        if not size_of(data_source):
            raise ArgumentError("the dataset is empty, so there is nothing to shuffle")

    @property
    def num_samples(self) -> int:
        """The length of a pass: the number that was given, or else the dataset's present length."""
        return self._count or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        random, size, count = sampler_stream(self.generator), len(self.data_source), len(self)
        if self.replacement:
            return map(int, random.integers(size, size=count))
        return (
            index
            for done in range(0, count, size)
            for index in map(int, random.permutation(size)[: count - done])
        )

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices in random order."""

    def __init__(self, indices: Sequence[int] | Tensor, generator: Generator | None = None) -> None:
        self.indices: Sequence[int] = indices.tolist() if isinstance(indices, Tensor) else indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = sampler_stream(self.generator).permutation(len(self))
        return (self.indices[place] for place in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each with a chance in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = values = np.array(weights, np.float64)
        self.num_samples = whole_number("num_samples", num_samples, 1)
        self.replacement, self.generator = replacement, generator
        if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
            raise ArgumentError(
                "the weights must be one finite number for each sample, none negative and not all 0"
            )
        if not replacement and num_samples > np.count_nonzero(values):
            raise ArgumentError(
                f"{num_samples} samples cannot be drawn from {np.count_nonzero(values)} that have "
                "a weight; pass replacement=True"
            )

    def __iter__(self) -> Iterator[int]:
        random, chances = sampler_stream(self.generator), self.weights / self.weights.sum()
        return map(int, random.choice(len(chances), len(self), self.replacement, chances))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of another sampler, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = whole_number("batch_size", batch_size, 1)

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(size_of(self.sampler), self.batch_size, self.drop_last)


class LengthBatchSampler(Sampler[list[int]]):
    """Batches of samples of like lengths, which need little padding.

    With `shuffle`, only each random pool of a few batches is sorted, so that a sample meets other
    samples in every pass, and the batches come in random order.
    """

    _POOL = 16  # batches

    def __init__(self, lengths: Sequence[int], batch_size: int, shuffle: bool) -> None:
        self.lengths, self.shuffle = np.array(lengths, np.int64), shuffle
        self.batch_size = whole_number("batch_size", batch_size, 1)

    def __iter__(self) -> Iterator[list[int]]:
        if not self.shuffle:
            return iter(self._sorted_batches(np.arange(len(self.lengths))))
        random, size = sampler_stream(None), self._POOL * self.batch_size
        order = random.permutation(len(self.lengths))
        pools = np.split(order, range(size, len(order), size))
        batches = [batch for pool in pools for batch in self._sorted_batches(pool)]
        return (batches[place] for place in random.permutation(len(batches)))

    def __len__(self) -> int:
        return count_batches(len(self.lengths), self.batch_size, drop_last=False)

    def _sorted_batches(self, pool: Array) -> list[list[int]]:
        by_length = pool[np.argsort(self.lengths[pool], kind="stable")]
        return list(in_batches(iter(by_length.tolist()), self.batch_size, drop_last=False))


def in_batches(items: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    while len(batch := list(islice(items, size))) >= (size if drop_last else 1):
        yield batch


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)
