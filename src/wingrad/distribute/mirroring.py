"""Making the ranks' models and random numbers equal, and noticing when they are not."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np

from wingrad.core.device_array import on_host
from wingrad.core.tensor import Tensor, from_array
from wingrad.distribute.group import Group
from wingrad.errors import DistributedError
from wingrad.nn import Module
from wingrad.ops.generator import default_generator
from wingrad.ops.writes import load, store

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # its multiples lie far from all seeds that people choose
_SAMPLED = 64  # numbers of each weight, to tell whether the replicas are still equal


def _outline(model: Module) -> list[str]:
    tensors = *model.named_parameters(), *model.named_buffers()
    layers = [
        f"{name or 'the model'} = {type(x).__name__}({x.extra_repr()})"
        for name, x in model.named_modules()
    ]
    return layers + [
        f"{name} = {x.dtype.name}{x.shape} on {x.device.type}{', trained' * x.requires_grad}"
        for name, x in tensors
    ]


def require_alike(model: Module, group: Group) -> None:
    own, what = _outline(model), "the comparison of the models"
    pairs = zip_longest(own, group.broadcast(own, what), fillvalue="nothing more")
    difference = next(((mine, first) for mine, first in pairs if mine != first), None)
    for rank, found in enumerate(group.gather(difference, what)):
        if found:
            raise DistributedError(
                f"the models differ: rank {rank} has {found[0]} where rank 0 has {found[1]}"
            )


def copy_from_chief(tensors: Mapping[str, Tensor], group: Group) -> None:
    for name, tensor in tensors.items():
        own = on_host(tensor._data) if group.rank == 0 else None
        array = group.broadcast(own, f"the broadcast of {name}")
        if group.rank and array is not None:
            load(tensor, from_array(np.array(array)).to(tensor.device))


def require_equal(weights: Mapping[str, Tensor], group: Group) -> None:
    marks = {}
    for name, weight in weights.items():
        sample = weight.detach().reshape(-1)[:: weight.numel() // _SAMPLED + 1]
        marks[name] = zlib.crc32(sample.cpu().numpy().tobytes())
    what = "the comparison of the weights"
    first = group.broadcast(marks, what)
    unequal = next((name for name in marks if marks[name] != first.get(name, marks[name])), None)
    for rank, found in enumerate(group.gather(unequal, what)):
        if found is not None:
            raise DistributedError(
                f"{found} is no longer the same on ranks 0 and {rank}; call "
                "strategy.backward(loss) in place of loss.backward(), and give all ranks the "
                "same optimiser"
            )


def share_seed(group: Group) -> None:
    """Without a seed each process has a stream of its own, and would split the data its own way."""
    state = group.broadcast(default_generator._state._data, "the start")
    if not default_generator._is_reproducible:
        default_generator.set_state(from_array(np.array(state)))


@contextmanager
def at_batch(samples: int, group: Group) -> Iterator[None]:
    """While a rank works on a batch. Passes may nest, as for a validation, but not take turns."""
    batches, this = group.batches, object()
    if not batches:
        group.after_batches.enter_context(_own_random_numbers(group.rank))
    batches[this] = samples
    group.set_samples(samples)
    try:
        yield
        if next(reversed(batches)) is not this:
            raise DistributedError(
                "two passes of strategy.shard() take turns, so a loss could belong to either; "
                "write strategy.shard(zip(a, b)), with batches of one size"
            )
    finally:
        del batches[this]
        group.set_samples(next(reversed(batches.values()), 1))
        if not batches:
            group.after_batches.close()


@contextmanager
def _own_random_numbers(rank: int) -> Iterator[None]:
    """Ranks must not drop out the same units. Afterwards their streams are the same again."""
    state = default_generator._state
    offset = np.array([rank * _GOLDEN_RATIO % 2**64, 0], np.uint64).view(np.int64)
    store(state, moved := state._data + offset)
    try:
        yield
    finally:
        if state._data[0] == moved[0]:  # nothing has seeded it meanwhile
            store(state, state._data - offset)
