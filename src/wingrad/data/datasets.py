"""What a dataset is, and datasets that are made of tensors or of other datasets."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from numbers import Integral
from typing import Any, Generic, TypeVar

from wingrad.core.complexes import Complex
from wingrad.core.tensor import Tensor
from wingrad.data.randomness import stream_at
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError, type_name
from wingrad.ops.generator import Generator, default_generator

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by number. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[T_co]) -> ConcatDataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co]):
    """Samples in a stream. A subclass defines `__iter__`, which every worker runs."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __add__(self, other: Dataset[T_co]) -> ChainDataset[T_co]:  # type: ignore[override]
        return ChainDataset([self, other])


def size_of(dataset: Any) -> int:
    if not hasattr(dataset, "__len__"):
        raise DTypeError(f"this {type(dataset).__name__} has no length; give it a __len__ method")
    return len(dataset)


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` holds row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(tensor, Tensor | Complex) for tensor in tensors):
            kinds = ", ".join(type_name(tensor) for tensor in tensors) or "nothing"
            raise DTypeError(f"TensorDataset takes tensors, not {kinds}; use wg.tensor(data)")
        if any(not each.shape or each.shape[:1] != tensors[0].shape[:1] for each in tensors):
            shapes = ", ".join(str(tensor.shape) for tensor in tensors)
            raise ShapeError(f"the tensors need one row for each sample, but have shapes {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].shape[0]


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int] | Tensor) -> None:
        self.dataset = dataset
        self.indices: Sequence[int] = indices.tolist() if isinstance(indices, Tensor) else indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """One dataset after another."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise ArgumentError("ConcatDataset needs one dataset or more, and no IterableDataset")
        self.cumulative_sizes = list(accumulate(map(size_of, self.datasets)))

    def __getitem__(self, index: int) -> T_co:
        if not -len(self) <= index < len(self):
            raise IndexingError(f"there is no sample {index} in a dataset of {len(self)}")
        index = int(index) % len(self)
        part = bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """One stream after another."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not all(isinstance(each, IterableDataset) for each in self.datasets):
            raise ArgumentError("ChainDataset takes IterableDatasets; for others use ConcatDataset")

    def __iter__(self) -> Iterator[T_co]:
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(size_of, self.datasets))


class StackDataset(Dataset[Any]):
    """Datasets side by side. Sample `i` holds that of each: in a tuple, or by name in a dict."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ArgumentError("StackDataset takes its datasets all by position, or all by name")
        self.datasets = args or kwargs
        if len(set(sizes := [size_of(each) for each in args or kwargs.values()])) > 1:
            raise ShapeError(f"the datasets must be equally long, but have the lengths {sizes}")
        self._length = sizes[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class SplitIndices(list[int]):
    """The indices of one part of a `Split`."""

    split: Split


class Split:
    """The parts that one `random_split` has made. A resumed run deals them all as they were.

    The lists change in place, so other subsets and samplers that were given them follow.
    """

    def __init__(self, counts: Sequence[int], key: Sequence[int]) -> None:
        self.key = key  # the generator's seed and its number of draws
        self.parts = [SplitIndices(range(count)) for count in counts]
        for part in self.parts:
            part.split = self
        self.deal(self.order_for(key))

    @property
    def order(self) -> list[int]:
        return [index for part in self.parts for index in part]

    def order_for(self, key: Sequence[int]) -> list[int]:
        order: list[int] = stream_at(key).permutation(sum(map(len, self.parts))).tolist()
        return order

    def deal(self, order: Sequence[int]) -> None:
        bounds = pairwise([0, *accumulate(map(len, self.parts))])
        for part, (low, high) in zip(self.parts, bounds, strict=True):
            part[:] = order[low:high]


def random_split(
    dataset: Dataset[T_co], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[T_co]]:
    """Deal the samples into parts, whose `lengths` are counts or fractions that add up to 1."""
    total = size_of(dataset)
    if all(isinstance(length, Integral) for length in lengths) and sum(lengths) == total:
        counts = [int(length) for length in lengths]
    elif math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    else:
        counts = []
    if not counts or min(lengths) < 0:
        raise ArgumentError(
            f"the lengths must be counts that add up to the dataset's {total}, "
            f"or fractions that add up to 1, not {list(lengths)}"
        )
    key = (generator or default_generator)._next_key().tolist()
    return [Subset(dataset, indices) for indices in Split(counts, key).parts]
