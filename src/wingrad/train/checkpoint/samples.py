"""The data of a run. A random split is dealt again as it was, and other data is refused."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from wingrad.data import DataLoader, WeightedRandomSampler, identity
from wingrad.data.datasets import Split
from wingrad.errors import FileError
from wingrad.ops.creation import tensor
from wingrad.ops.generator import initial_seed

Sets = Mapping[str, Any]  # "training" and, if there is any, "validation"


def describe(sets: Sets) -> dict[str, Any]:
    training = sets["training"]
    sampler = identity.sampler_of(training)
    return {
        "splits": [[tensor(np.array(x, np.int64)) for x in each.parts] for each in _splits(sets)],
        "chances": tensor(sampler.weights) if isinstance(sampler, WeightedRandomSampler) else None,
        "batching": _batching(training),
        "sets": {name: (identity.selection(x), identity.content(x)) for name, x in sets.items()},
    }


def restore(sets: Sets, saved: Mapping[str, Any], undo: ExitStack) -> bool:
    """Whether a split had to be dealt again."""
    for name, now in _batching(sets["training"]).items():
        if (before := saved["batching"].get(name, now)) != now:
            raise FileError(f"its loader's {name} was {before}, and this one's is {now}")
    if sets.keys() != saved["sets"].keys():
        raise FileError("only one of the two runs has validation data")
    splits, moved = _splits(sets), False
    if [[*map(len, x)] for x in saved["splits"]] == [[*map(len, x.parts)] for x in splits]:
        for split, parts in zip(splits, saved["splits"], strict=True):
            moved |= _deal(split, [index for part in parts for index in part.tolist()], undo)
    sampler = identity.sampler_of(sets["training"])
    if moved and isinstance(sampler, WeightedRandomSampler) and saved["chances"] is not None:
        undo.callback(setattr, sampler, "weights", sampler.weights)  # they were for the other split
        sampler.weights = saved["chances"].numpy().copy()
    for name, data in sets.items():
        selection, content = saved["sets"][name]
        if identity.selection(data) != selection:
            raise FileError(
                f"the {name} data is another selection of samples than it was, as happens where "
                "a shuffle that splits the data has no seed"
            )
        if not identity.same_content(identity.content(data), content):
            hint = ", perhaps by statistics of a random_split that has no seed" * moved
            raise FileError(f"the {name} data differs from that on which the run began{hint}")
    return moved


def restore_by_seed(sets: Sets, seed: int, undo: ExitStack) -> bool:
    """Format 1 holds no split, but the seed of the stream from which the same script drew it."""
    moved = False
    for split in _splits(sets):
        own_seed, draws = split.key
        if own_seed % 2**64 == initial_seed() and own_seed != seed:
            moved |= _deal(split, split.order_for((seed, draws)), undo)
    return moved


def _deal(split: Split, order: list[int], undo: ExitStack) -> bool:
    undo.callback(split.deal, before := split.order)
    split.deal(order)
    return order != before


def _splits(sets: Sets) -> list[Split]:
    return list(dict.fromkeys(x for data in sets.values() for x in identity.splits(data)))


def _batching(data: object) -> dict[str, Any]:
    if not isinstance(data, DataLoader):
        return {}
    sampler = type(identity.sampler_of(data)).__name__
    return {"batch_size": data.batch_size, "drop_last": data.drop_last, "sampler": sampler}
