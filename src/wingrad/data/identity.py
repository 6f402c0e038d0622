"""Telling whether two runs, or two ranks, have the same data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from numbers import Number
from typing import Any

import numpy as np

from wingrad.core.tensor import Tensor
from wingrad.data.columns import leaves
from wingrad.data.datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
    Split,
    SplitIndices,
    StackDataset,
    Subset,
    TensorDataset,
)
from wingrad.data.loader import DataLoader
from wingrad.data.randomness import generators_in, keyed_streams, reseed, set_state, state_of
from wingrad.data.samplers import SubsetRandomSampler, WeightedRandomSampler

_PROBES = 128  # samples that are compared of a dataset whose storage is unknown

# A digest for each field of the samples. None stands for one that differs at each reading.
Content = list[str | None]


def digest(values: Any) -> str:
    """Of the numbers and texts in a sample or a batch, or a list of them."""
    total = hashlib.sha256()
    for leaf in leaves(values):
        if isinstance(leaf, Tensor):
            leaf = leaf.detach().cpu().numpy()
        elif hasattr(leaf, "__array__") or hasattr(type(leaf), "__array_interface__"):
            leaf = np.asarray(leaf)
        if isinstance(leaf, np.ndarray) and leaf.dtype.hasobject:
            total.update(digest(leaf.tolist()).encode() if leaf.ndim else b"")
        elif isinstance(leaf, np.ndarray):
            total.update(f"{leaf.dtype.name}{leaf.shape}".encode())
            total.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
        elif isinstance(leaf, str | bytes | Number | list | tuple):
            total.update(ascii(leaf).encode())
    return total.hexdigest()


def is_stream(data: object) -> bool:
    """Whether its batches can be known only by using them up."""
    if isinstance(data, DataLoader):
        return isinstance(data.dataset, IterableDataset)
    return not isinstance(data, list | tuple)


def content(data: Any) -> Content:
    """Of the samples that some batches are drawn from. That of a stream is empty."""
    if is_stream(data):
        return []
    return _content(data.dataset) if isinstance(data, DataLoader) else [digest(data)]


def same_content(first: Content, second: Content) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in pairs)


def selection(data: Any) -> str:
    """A digest of which samples are chosen from that content, and of their chances."""
    return digest([np.asarray(each) for each in _choices(data)])


def splits(data: Any) -> list[Split]:
    """Those of the choices that `random_split` has made."""
    return [each.split for each in _choices(data) if isinstance(each, SplitIndices)]


def sampler_of(data: Any) -> object:
    if not isinstance(data, DataLoader):
        return None
    return getattr(data.batch_sampler, "sampler", data.sampler)


def _choices(data: Any) -> list[Any]:
    if not isinstance(data, DataLoader):
        return []
    found: list[Any] = [
        each.indices for each in datasets_in(data.dataset) if isinstance(each, Subset)
    ]
    sampler = sampler_of(data)
    if isinstance(sampler, SubsetRandomSampler):
        found.append(sampler.indices)
    elif isinstance(sampler, WeightedRandomSampler):
        found.append(sampler.weights)
    elif isinstance(sampler, list | tuple | range | np.ndarray):
        found.append(sampler)
    return found


def _inner(dataset: Any) -> list[Any]:
    """The datasets that this one is made of, as a wrapper that adds a transform is."""
    if isinstance(dataset, Subset):
        return [dataset.dataset]
    if isinstance(dataset, ConcatDataset):
        return dataset.datasets
    if isinstance(dataset, StackDataset):
        parts = dataset.datasets
        return list(parts.values() if isinstance(parts, dict) else parts)
    return [each for each in getattr(dataset, "__dict__", {}).values() if isinstance(each, Dataset)]


def datasets_in(dataset: Any) -> list[Any]:
    found = [dataset]
    for each in found:
        found += [inner for inner in _inner(each) if not any(inner is old for old in found)]
    return found


def _content(dataset: Any) -> Content:
    found: Content = []
    for each in datasets_in(dataset):
        if isinstance(each, TensorDataset):
            found.append(digest(each.tensors))
        elif callable(getattr(type(each), "_fingerprint", None)):
            found.append(each._fingerprint())
        elif isinstance(each, list | tuple) or type(each) in (Tensor, np.ndarray):
            found.append(digest(each))
        elif hasattr(each, "__len__") and not isinstance(each, Subset | ConcatDataset):
            found += [str(len(each)), digest(_tables(each)), *_probed(each)]
    return found


def _tables(dataset: Any) -> list[Any]:
    """Its attributes that are numbers in memory, with a row for each sample."""

    def is_table(value: Any) -> bool:
        if type(value) is list:
            return all(type(each) in (int, float) for each in value)
        return type(value) in (Tensor, np.ndarray) and bool(value.ndim) and value.dtype != object

    attributes = getattr(dataset, "__dict__", {}).values()
    return [each for each in attributes if is_table(each) and len(each) == len(dataset)]


def _probed(dataset: Any) -> Content:
    """Evenly spaced samples are read twice, as a dataset may draw from a generator of its own."""
    places = np.unique(np.linspace(0, len(dataset) - 1, min(_PROBES, len(dataset))).astype(int))

    def read() -> list[str]:
        columns: dict[int, list[str]] = {}
        for place in places.tolist():
            reseed("probe", place)
            sample = dataset[place]
            sample = list(sample.values()) if isinstance(sample, dict) else sample
            for number, field in enumerate(
                sample if isinstance(sample, list | tuple) else [sample]
            ):
                columns.setdefault(number, []).append(digest(field))
        return [digest(column) for column in columns.values()]

    with keyed_streams(), ExitStack() as stack:
        for each in datasets_in(dataset):
            stack.enter_context(_unchanged(each))
        try:
            return [a if a == b else None for a, b in zip(read(), read(), strict=False)]
        except (LookupError, TypeError):  # its keys are not the numbers from 0, but a sampler's
            return []


@contextmanager
def _unchanged(dataset: Any) -> Iterator[None]:
    """Reading must not move a dataset's generators, or leave open files for workers to inherit."""
    own = getattr(dataset, "__dict__", {})
    before = dict(own)
    states = [(each, state_of(each)) for each in generators_in(dataset)]
    own.update({name: copy(x) for name, x in before.items() if type(x) in (list, dict, set)})
    try:
        yield
    finally:
        own.clear()
        own.update(before)
        for generator, state in states:
            set_state(generator, state)
