"""Each rank's share of a dataset, for loops that were written for PyTorch's data parallelism."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from wingrad.data.arguments import whole_number
from wingrad.data.datasets import size_of
from wingrad.data.randomness import stream_at
from wingrad.data.samplers import Sampler, count_batches
from wingrad.errors import ArgumentError

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share, from place `rank` on.

    Both default to this process's, which without a launcher are 1 and 0. So that all get as many,
    the first samples come twice, or with `drop_last` the last ones are left out. A `Trainer` needs
    none of this: its strategy splits each batch.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            from wingrad.distribute.group import world

            num_replicas = world().size if num_replicas is None else num_replicas
            rank = world().rank if rank is None else rank
        if not 0 <= rank < whole_number("num_replicas", num_replicas, 1):
            raise ArgumentError(f"the rank must be from 0 to {num_replicas - 1}, not {rank}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = count_batches(size_of(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Call this before each pass, or all passes have the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            stream_at([self.seed, self.epoch]).shuffle(order)
        return map(int, np.resize(order, self.total_size)[self.rank :: self.num_replicas])

    def __len__(self) -> int:
        return self.num_samples
