"""Coordinates: grids of them, choices among them, and those of a matrix's triangles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from math import prod
from operator import and_

import numpy as np

from wingrad.compositions.arranging import unpacked
from wingrad.core.device import DeviceLike
from wingrad.core.dim import deferred
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, Kind, int64
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import arange, count_beside
from wingrad.ops.joining import stack
from wingrad.ops.sizes import Sizes, as_size, as_sizes, require_sizes
from wingrad.ops.taking import NONZERO

__all__ = [
    "cartesian_prod",
    "combinations",
    "meshgrid",
    "tril_indices",
    "triu_indices",
    "unravel_index",
]


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """For each vector, a view that holds that coordinate of every point of their grid.

    With `indexing="ij"`, the default, the i-th vector runs along dimension i. With `"xy"` the first
    two trade places, so that x runs along the columns.
    """
    vectors = unpacked("meshgrid", tensors)
    if indexing not in (None, "ij", "xy"):
        raise ArgumentError(f"meshgrid takes indexing='ij' or 'xy', not {indexing!r}")
    for vector in vectors:
        if vector.ndim > 1:
            raise ShapeError(f"meshgrid takes vectors, not {vector._spec}")
        if vector.dtype is not vectors[0].dtype:
            raise DTypeError(f"meshgrid needs one dtype, not {vectors[0]._spec} and {vector._spec}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [vectors[axis].numel() for axis in axes]
    return tuple(
        vector.view(shape[axis], *[1] * (len(shape) - 1 - axis)).expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one entry of every vector. One vector alone stays a vector."""
    if any(vector.ndim != 1 for vector in unpacked("cartesian_prod", tensors)):
        raise ShapeError("cartesian_prod takes tensors of one dimension")
    grids = meshgrid(*tensors)
    return grids[0] if len(grids) == 1 else stack(grids, -1).flatten(0, -2)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` entries of a vector, in the order of `itertools`."""
    if input.ndim != 1:
        raise ShapeError(f"combinations takes a vector, not {input._spec}")
    if r < 0:
        raise ArgumentError(f"combinations: r cannot be negative, as {r} is")
    if r < 2:
        return input[:, None].clone() if r else input.new_zeros(0)
    places = meshgrid([count_beside(input, input.shape[0])] * r)
    rises = [a <= b if with_replacement else a < b for a, b in pairwise(places)]
    return input[reduce(and_, rises).nonzero()]


def unravel_index(indices: Tensor, shape: Sizes) -> tuple[Tensor, ...]:
    """The coordinates in `shape`, a tensor for each dimension, of positions in row-major order."""
    if indices.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"unravel_index takes integers, not {indices._spec}; use .long()")
    sizes = as_sizes(shape)
    require_sizes(sizes)
    return tuple(indices.long() // prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes))


def lower_count(rows: int, columns: int, offset: int) -> int:
    return int(np.clip(np.arange(rows) + offset + 1, 0, columns).sum())


def _triangle(row: int, col: int, offset: int, is_lower: bool, device: DeviceLike) -> Tensor:
    """The entries up to the diagonal `offset`, or all the others."""
    row, col = as_sizes(row, col)
    require_sizes((row, col))
    lower = arange(col, device=device) <= arange(row, device=device)[:, None] + offset
    count = deferred(lower_count, row, col, offset)
    mask, count = (lower, count) if is_lower else (~lower, row * col - count)
    return apply(NONZERO, mask, count=count).T.contiguous()


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = int64, device: DeviceLike = None
) -> Tensor:
    """The rows and the columns, as a `(2, n)` tensor, of the entries that `tril` keeps."""
    return _triangle(row, col, as_size(offset), True, device).to(dtype)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = int64, device: DeviceLike = None
) -> Tensor:
    """The rows and the columns, as a `(2, n)` tensor, of the entries that `triu` keeps."""
    return _triangle(row, col, as_size(offset) - 1, False, device).to(dtype)
