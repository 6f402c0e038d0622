"""Splitting each global batch among the ranks, without repeating or dropping a sample."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from wingrad.data import DataLoader, default_collate, identity
from wingrad.data.columns import lengths, rows
from wingrad.data.fetching import Task
from wingrad.distribute.group import Group
from wingrad.errors import ArgumentError, DistributedError

# How many samples a rank has, and its batch. With none, that is a stand-in which must not count.
Shard = tuple[int, Any]

_SEED_ALIKE = "seed whatever draws, shuffles or splits it alike on all ranks"


def boundaries(count: int, parts: int) -> list[int]:
    """Of stretches whose lengths differ by at most one. The first are the longer."""
    length, longer = divmod(count, parts)
    return [part * length + min(part, longer) for part in range(parts + 1)]


def _span(count: int, usual: int | None, group: Group) -> range:
    # A short last batch goes out in pairs, as a batch norm cannot learn from one sample.
    parts = min(group.size, max(count // 2, 1)) if count < (usual or 0) else group.size
    return range(*boundaries(count, parts)[group.rank :][:2]) if group.rank < parts else range(0)


def shards(
    data: Iterable[Any], group: Group, start: int = 0, alike: bool = False
) -> Generator[Shard, None, None]:
    """Of one pass, from batch number `start` on.

    alike: a stand-in must have the shape of the other ranks' parts, so it is the batch itself.
    """
    if not isinstance(data, DataLoader):
        yield from islice(_cut(_compared(iter(data), group), None, group), start, None)
        return
    agree_on(data, group)
    if identity.is_stream(data):
        with closing(data.iterate(start)) as batches:
            yield from _cut(_compared(batches, group), data.batch_size, group)
        return
    order = 0

    def noted(tasks: Iterator[Task]) -> Iterator[Task]:
        nonlocal order
        for task in tasks:
            order = zlib.crc32(ascii(task.indices).encode(), order)
            yield task

    if data.batch_sampler is None:
        with closing(data._iterate(start, noted)) as batches:
            yield from _cut(batches, data.batch_size, group)
    else:
        yield from _load_own(data, group, start, noted, alike)
    if len(set(group.gather(order, "the end of a pass"))) > 1:
        raise DistributedError(
            "the ranks' samplers gave different orders, so samples were repeated and dropped; "
            "seed the sampler's random numbers alike on all ranks"
        )


def agree_on(loader: DataLoader[Any], group: Group) -> None:
    """Refuse ranks whose data differ, and give all the seed and the epoch of rank 0."""
    if getattr(identity.sampler_of(loader), "num_replicas", 1) > 1:
        raise DistributedError(
            "the strategy splits each batch among the ranks itself; drop the DistributedSampler, "
            "and give each rank the whole dataset and the global batch"
        )
    count = None if identity.is_stream(loader) else (len(loader.dataset), len(loader))
    content = [] if loader in group.compared else identity.content(loader)
    own = count, identity.selection(loader), content, loader.seed, loader.epoch
    everyone = group.gather(own, "the start of a pass")
    first_count, first_selection, first_content, loader.seed, loader.epoch = everyone[0]
    for rank, (other_count, selection, content, *_) in enumerate(everyone):
        if other_count != first_count:
            raise DistributedError(
                f"the loader of rank {rank} has {other_count} samples and batches, and that of "
                f"rank 0 has {first_count}; give each rank the whole dataset and the global batch"
            )
        if selection != first_selection:
            raise DistributedError(
                f"rank {rank} has another subset of the data than rank 0, or their samplers give "
                f"different orders; make the strategy before a random split, or {_SEED_ALIKE}"
            )
        if content and first_content and not identity.same_content(content, first_content):
            raise DistributedError(
                f"the data of rank {rank} differs from that of rank 0; give each rank the same "
                f"dataset, and {_SEED_ALIKE}"
            )
    group.compared.add(loader)


def _compared(batches: Iterator[Any], group: Group) -> Iterator[Any]:
    for number, batch in enumerate(batches, 1):
        if len(set(group.gather(identity.digest(batch), "the comparison of a batch"))) > 1:
            raise DistributedError(
                f"the data differs between the ranks in batch {number}; give each rank the same "
                f"batches, and {_SEED_ALIKE}"
            )
        yield batch


def _load_own(
    loader: DataLoader[Any],
    group: Group,
    start: int,
    noted: Callable[[Iterator[Task]], Iterator[Task]],
    alike: bool,
) -> Iterator[Shard]:
    """A rank loads only its own samples, unless a collate function must see them all.

    Unless `alike`, its last batch serves as its stand-in.
    """
    counts: deque[int | None] = deque()  # None where nothing is loaded

    def own(tasks: Iterator[Task]) -> Iterator[Task]:
        for number, (position, indices, _) in enumerate(noted(tasks)):
            span = _span(len(indices), loader.batch_size, group)
            needs_stand_in = not span and (alike or not number)
            counts.append(len(span) if span or needs_stand_in else None)
            if span and loader.collate_fn is not default_collate:
                yield Task(position, indices, slice(span.start, span.stop))
            elif span:
                yield Task(position + span.start, indices[span.start : span.stop])
            elif needs_stand_in:
                yield Task(position, indices)

    last = None
    with closing(loader._iterate(start, own)) as batches:
        for batch in batches:
            while (count := counts.popleft()) is None:
                yield 0, last
            yield count, (last := batch)
    yield from ((0, last) for _ in counts)


def _cut(batches: Iterator[Any], usual: int | None, group: Group) -> Iterator[Shard]:
    for batch in batches:
        if len(found := lengths(batch)) != 1:
            raise ArgumentError(
                "to be split among ranks, all tensors of a batch must have the samples on their "
                f"first axis, but the lengths are {sorted(found)}"
            )
        count = found.pop()
        span = _span(count, usual := usual or count, group)
        yield len(span), rows(batch, slice(span.start, span.stop)) if span else batch
