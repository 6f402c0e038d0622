"""Sorting. Equal entries keep their order, and NaN counts as larger than every number."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wingrad.core.dispatch import apply
from wingrad.core.dtype import int64
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec, canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError
from wingrad.ops.sizes import as_size, below, replaced

__all__ = ["argsort", "sort", "topk"]


class Sorted(NamedTuple):
    """What `sort` and `topk` return: the entries in order, and where each was in the input."""

    values: Tensor
    indices: Tensor


def _infer_argsort(x: Spec, *, axis: int, descending: bool, count: int) -> Spec:
    size = x.shape[axis] if x.shape else 1
    if below(count, 0) or below(size, count):
        raise ArgumentError(
            f"k must be from 0 to {size}, the size of dimension {axis}, not {count}"
        )
    return Spec(replaced(x.shape, axis, count) if x.shape else (), int64, x.device)


def _argsort(x: Array, *, axis: int, descending: bool, count: int) -> Array:
    if not x.ndim:
        return np.zeros_like(x, dtype=np.int64)
    rows = np.moveaxis(x, axis, -1)
    if descending:
        # Reversing before and after the sort leaves equal entries in their first order.
        order = (
            rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1][..., :count]
        )
    else:
        order = np.argsort(rows, stable=True)[..., :count]
    indices: Array = np.moveaxis(order.astype(np.int64), -1, axis)
    return indices


# The positions of the first `count` entries in sorted order.
ARGSORT = Op("argsort", _infer_argsort, _argsort)


@register_method("argsort")
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices that sort `input` along `dim`. The sort is stable whatever `stable` says."""
    axis = canonical_axis(dim, input.ndim)
    count = input.shape[axis] if input.ndim else 1
    return apply(ARGSORT, input, axis=axis, descending=bool(descending), count=count)


@register_method("sort")
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Sorted:
    """The sorted entries along `dim`, and where each came from."""
    indices = argsort(input, dim, descending)
    return Sorted(input.gather(dim, indices), indices)


@register_method("topk")
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Sorted:
    """The `k` largest or smallest entries along `dim`, always in order, and where each is."""
    axis = canonical_axis(dim, input.ndim)
    indices = apply(ARGSORT, input, axis=axis, descending=bool(largest), count=as_size(k))
    return Sorted(input.gather(axis, indices), indices)
