"""From a list of samples to a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wingrad.core.complexes import Complex, complex_form, holds_complex, pairs_of
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import tensor
from wingrad.ops.joining import stack

_NUMBERS = (int, float, np.number, np.bool_)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers, field by field through tuples, lists and mappings.

    As in PyTorch, strings stay strings, Python floats give float64, and a tuple gives a list.
    Another library's tensors count as arrays, so torchvision's datasets and transforms serve.
    """
    if not len(batch):
        raise ArgumentError("a batch needs at least one sample")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if all(isinstance(sample, _NUMBERS) for sample in batch):
        return _as_tensor(np.array(batch))
    if not isinstance(first, Sequence) and holds_complex(first):
        pairs = [pairs_of(_as_tensor(each)) for each in batch]
        return complex_form("of_pairs", _stack(pairs))
    if all(isinstance(sample, _NUMBERS) or hasattr(sample, "__dlpack__") for sample in batch):
        return _stack([each if isinstance(each, Tensor) else tensor(each) for each in batch])
    if all(isinstance(sample, Mapping) for sample in batch):
        _require_alike("keys", [sorted(map(str, sample)) for sample in batch])
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if all(isinstance(sample, Sequence) for sample in batch):
        _require_alike("length", [len(sample) for sample in batch])
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    kinds = " and ".join(sorted({type(sample).__name__ for sample in batch}))
    raise DTypeError(
        f"cannot make a batch of {kinds}; for images add transforms.ToTensor(), "
        "and for other kinds give the DataLoader a collate_fn"
    )


def default_convert(sample: Any) -> Any:
    """One sample with tensors in place of its arrays, for a loader that makes no batches."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind in "biufc":
        return _as_tensor(sample)
    if isinstance(sample, Mapping):
        return {key: default_convert(value) for key, value in sample.items()}
    if isinstance(sample, list | tuple):
        fields = [default_convert(field) for field in sample]
        return type(sample)(*fields) if hasattr(sample, "_fields") else fields
    return sample


def row_major(batch: Tensor | Complex) -> Any:
    """The layout in which a batch comes from a worker. Another could round later sums otherwise."""
    if isinstance(batch, Complex):
        return complex_form("of_pairs", row_major(batch.pairs))
    if batch.requires_grad or batch.is_cuda or batch._array().flags.c_contiguous:
        return batch
    return from_array(batch._array().copy(order="C"))


def _as_tensor(value: Any) -> Any:
    if isinstance(value, Complex):
        return value
    return complex_form("tensor", value) if holds_complex(value) else tensor(value)


def _stack(samples: list[Tensor]) -> Any:
    _require_alike("shape", [sample.shape for sample in samples])
    return row_major(stack(samples))


def _require_alike(what: str, values: list[Any]) -> None:
    for value in values:
        if value != values[0]:
            raise ShapeError(
                f"the samples of a batch must have the same {what}, not {values[0]} and {value}; "
                "resize or crop them in a transform, or pad them in a collate_fn"
            )
