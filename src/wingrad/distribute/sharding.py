"""Splitting each global batch among the ranks, without repeating or dropping a sample."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.data import DataLoader, IterableDataset, Subset
from wingrad.data.fetching import Task
from wingrad.distribute.group import Group
from wingrad.errors import ArgumentError, DistributedError

# How many samples a rank has, and its batch. With none, that is a stand-in which must not count.
Shard = tuple[int, Any]


def boundaries(count: int, parts: int) -> list[int]:
    """Of stretches whose lengths differ by at most one. The first are the longer."""
    length, longer = divmod(count, parts)
    return [part * length + min(part, longer) for part in range(parts + 1)]


def _span(count: int, usual: int | None, group: Group) -> range:
    # A short last batch goes out in pairs, as a batch norm cannot learn from one sample.
    parts = min(group.size, max(count // 2, 1)) if count < (usual or 0) else group.size
    return range(*boundaries(count, parts)[group.rank :][:2]) if group.rank < parts else range(0)


def shards(data: Iterable[Any], group: Group, start: int = 0) -> Generator[Shard, None, None]:
    """Of one pass, from batch number `start` on."""
    if not isinstance(data, DataLoader):
        yield from islice(_cut(iter(data), None, group), start, None)
        return
    _agree_on(data, group)
    if data.batch_sampler is not None:
        yield from _load_own(data, group, start)
        return
    with closing(data.iterate(start)) as batches:
        yield from _cut(batches, data.batch_size, group)


def _agree_on(loader: DataLoader[Any], group: Group) -> None:
    dataset, chosen = loader.dataset, 0
    count = None if isinstance(dataset, IterableDataset) else (len(dataset), len(loader))
    while isinstance(dataset, Subset):
        chosen = zlib.crc32(np.asarray(dataset.indices, np.int64).tobytes(), chosen)
        dataset = dataset.dataset
    everyone = group.gather((count, chosen, loader.seed, loader.epoch), "the start of a pass")
    first_count, first_chosen, loader.seed, loader.epoch = everyone[0]
    for rank, (other_count, other_chosen, *_) in enumerate(everyone):
        if other_count != first_count:
            raise DistributedError(
                f"the loader of rank {rank} has {other_count} samples and batches, and that of "
                f"rank 0 has {first_count}; give each rank the whole dataset and the global batch"
            )
        if other_chosen != first_chosen:
            raise DistributedError(
                f"rank {rank} has another subset of the data than rank 0; make the strategy before "
                "a random split, or seed that alike on all ranks"
            )


def _load_own(loader: DataLoader[Any], group: Group, start: int) -> Iterator[Shard]:
    """A rank loads only its own samples. Its last batch serves as its stand-in."""
    counts: deque[int | None] = deque()  # None where nothing is loaded
    order = 0

    def own(tasks: Iterator[Task]) -> Iterator[Task]:
        nonlocal order
        for number, (position, indices) in enumerate(tasks):
            order = zlib.crc32(ascii(list(indices)).encode(), order)
            span = _span(len(indices), loader.batch_size, group)
            counts.append(None if number and not span else len(span))
            if span:
                yield Task(position + span.start, indices[span.start : span.stop])
            elif not number:
                yield Task(position, indices)

    last = None
    with closing(loader._iterate(start, own)) as batches:
        for batch in batches:
            while (count := counts.popleft()) is None:
                yield 0, last
            yield count, (last := batch)
    yield from ((0, last) for _ in counts)
    if len(set(group.gather(order, "the end of a pass"))) > 1:
        raise DistributedError(
            "the ranks' samplers gave different orders, so samples were repeated and dropped; "
            "seed the sampler's random numbers alike on all ranks"
        )


def _cut(batches: Iterator[Any], usual: int | None, group: Group) -> Iterator[Shard]:
    for batch in batches:
        lengths = set(map(len, _columns(batch)))
        if len(lengths) != 1:
            raise ArgumentError(
                "to be split among ranks, all tensors of a batch must have the samples on their "
                f"first axis, but the lengths are {sorted(lengths)}"
            )
        count = lengths.pop()
        span = _span(count, usual := usual or count, group)
        yield len(span), rows(batch, slice(span.start, span.stop)) if span else batch


def _is_column(part: Any) -> bool:
    if isinstance(part, Tensor | np.ndarray):
        return bool(part.ndim)
    is_listed = isinstance(part, list | tuple) and bool(part)
    return is_listed and all(isinstance(each, str | Number) for each in part)


def _columns(batch: Any) -> Iterator[Sized]:
    if _is_column(batch):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _columns(part)


def rows(batch: Any, chosen: slice) -> Any:
    if _is_column(batch):
        return batch[chosen]
    if isinstance(batch, Mapping):
        return {key: rows(part, chosen) for key, part in batch.items()}
    if isinstance(batch, list | tuple):
        return getattr(batch, "_make", type(batch))(rows(part, chosen) for part in batch)
    return batch
