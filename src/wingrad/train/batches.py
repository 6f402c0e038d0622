"""What a batch is to the trainer, and one pass over some data from a given batch on."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.device import DeviceLike
from wingrad.core.tensor import Tensor
from wingrad.data import DataLoader, Dataset, columns
from wingrad.distribute import Strategy
from wingrad.distribute.gathering import Part
from wingrad.errors import ArgumentError, DistributedError
from wingrad.graph.nested import flatten, unflatten
from wingrad.nn import Module
from wingrad.ops.creation import tensor


class Batch(NamedTuple):
    inputs: tuple[Any, ...]
    named_inputs: dict[str, Any]
    targets: Any
    samples: int  # 0 on a rank for which none were left, and which holds a stand-in
    part: Part | None = None  # with it, the targets and the samples are the global batch's

    @classmethod
    def of(cls, given: Any, model: Module, needs_targets: bool = True) -> Batch:
        """From (inputs..., targets). A dict among the inputs gives the model keyword arguments."""
        leaves, structure = flatten(given)
        leaves = [tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        if (weight := next(model.parameters(), None)) is not None:
            leaves = [x.to(weight.device) if isinstance(x, Tensor) else x for x in leaves]
        given = unflatten(structure, leaves)
        parts = list(given) if isinstance(given, tuple | list) else [given]
        first = next((leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.ndim), None)
        if first is None or (needs_targets and len(parts) < 2):
            kinds = ", ".join(
                f"{type(part).__module__}.{type(part).__name__}" for part in parts[:3]
            )
            raise ArgumentError(
                "each batch must be (inputs, targets), in Wingrad tensors or NumPy arrays whose "
                f"first axis is the samples, not ({kinds}); use a wingrad.data.DataLoader over a "
                "dataset of such pairs"
            )
        targets = parts.pop() if parts[1:] else None
        named = dict(parts.pop()) if isinstance(parts[-1], Mapping) else {}
        if len(parts) == 1 and isinstance(parts[0], tuple | list):
            parts = list(parts[0])
        labels = (leaf for leaf in flatten(targets)[0] if isinstance(leaf, Tensor) and leaf.ndim)
        return cls(tuple(parts), named, targets, len(next(labels, first)))


def require_batches(data: object, times: int = 1) -> None:
    is_one_batch = isinstance(data, tuple) and any(isinstance(x, Tensor | np.ndarray) for x in data)
    if (
        is_one_batch
        or isinstance(data, Dataset | Tensor | np.ndarray)
        or not isinstance(data, Iterable)
    ):
        raise ArgumentError(
            f"the trainer takes batches, not a {type(data).__name__}; use "
            "data.DataLoader(dataset, batch_size=32), with a data.TensorDataset for tensors"
        )
    if times > 1 and isinstance(data, Iterator):
        raise ArgumentError("an iterator serves only one epoch; give a DataLoader or a list")


def batch_count(data: object) -> int | None:
    with suppress(TypeError):  # a loader over a stream has `__len__`, but no length
        return len(data) if isinstance(data, Sized) else None
    return None


def one_pass(
    data: Iterable[Any],
    model: Module,
    strategy: Strategy,
    start: int = 0,
    needs_targets: bool = True,
    whole_targets: bool = False,
) -> Generator[Batch, None, None]:
    """This rank's batches from number `start` on. Closing it stops a loader's workers.

    whole_targets: for a loss that is computed on the outputs of all ranks.
    """
    if strategy.num_replicas_in_sync > 1:
        with closing(strategy._shards(data, start, alike=whole_targets)) as shards:
            for samples, given in shards:
                batch = Batch.of(given, model, needs_targets)
                if whole_targets:
                    yield _with_whole_targets(batch, samples, strategy)
                else:
                    yield batch if samples else batch._replace(samples=0)
    elif isinstance(data, DataLoader):
        with closing(data.iterate(start)) as batches:
            yield from (Batch.of(given, model, needs_targets) for given in batches)
    else:
        yield from (Batch.of(given, model, needs_targets) for given in islice(data, start, None))


def _with_whole_targets(batch: Batch, samples: int, strategy: Strategy) -> Batch:
    samples = samples and batch.samples  # more, where a collate function flattens sequences
    everyone = everyones(strategy, batch.targets, samples)
    counts = [count for _, count in everyone]
    if len({columns.outline(*each) for each in everyone if each[1]}) > 1:
        raise DistributedError(
            "a loss of your own is computed on the targets of all ranks, but theirs differ in "
            "shape; have the collate function put the samples on the first axis of each tensor"
        )
    targets = columns.joined(*zip(*((x, count) for x, count in everyone if count), strict=True))
    before, after = sum(counts[: strategy.rank]), sum(counts[strategy.rank + 1 :])
    part = Part(before, samples, after, held=batch.samples)
    return batch._replace(targets=targets, samples=sum(counts), part=part)


def everyones(strategy: Strategy, own: Any, samples: int) -> list[tuple[Any, int]]:
    """Each rank's tensors, on this rank's device, and its samples. One without any gives None."""
    device = next((x.device for x in columns.leaves(own) if isinstance(x, Tensor)), None)

    def on(place: DeviceLike, value: Any) -> Any:
        return columns.mapped(lambda x: x.to(place) if isinstance(x, Tensor) else x, value)

    everyone = strategy.gather((on("cpu", own) if samples else None, samples))
    return [(on(device, value), count) for value, count in everyone]
