"""Counting how often values occur: distinct ones, small integers, and those within bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wingrad.compositions.searching import diff, searchsorted
from wingrad.core.dim import differ
from wingrad.core.dtype import Kind, float32, float64, int64
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.ops.counting import read_sizes
from wingrad.ops.creation import count_beside
from wingrad.ops.joining import cat
from wingrad.ops.padding import pad
from wingrad.ops.sizes import as_size, below, existing_axis

__all__ = ["bincount", "histc", "histogram", "unique", "unique_consecutive"]


class Histogram(NamedTuple):
    """What `histogram` returns: each bin's count or weight, and one more edge than bins."""

    hist: Tensor
    bin_edges: Tensor


def _changes(x: Tensor) -> Tensor:
    """Whether each entry differs from the one before it in dimension 0. The first does."""
    places = count_beside(x, x.shape[0])
    return (x != x[places - 1]) | (places == 0).view(x.shape[0], *[1] * (x.ndim - 1))


def _ranks(columns: Tensor) -> Tensor:
    """For each entry, how many distinct values of its column are no larger."""
    values, order = columns.sort(0)
    return order.scatter(0, order, _changes(values).cumsum(0))


def _lexical_order(rows: Tensor) -> Tensor:
    """Two columns of ranks make one key, so each sort halves the columns that are left."""
    while rows.shape[1] > 1:
        ranks = pad(_ranks(rows), (0, rows.shape[1] % 2))
        rows = ranks[:, ::2] * (rows.shape[0] + 1) + ranks[:, 1::2]
    return rows[:, 0].argsort() if rows.shape[1] else count_beside(rows, rows.shape[0])


def _runs(
    input: Tensor, dim: int | None, sort: bool, return_inverse: bool, return_counts: bool
) -> Any:
    """The first of each run of equal elements, or of equal slices along `dim`."""
    axis = 0 if dim is None else existing_axis("unique", dim, input.ndim)
    items = input.detach().flatten() if dim is None else input.detach().movedim(axis, 0)
    rows = items[..., None].flatten(1)
    order = _lexical_order(rows) if sort else count_beside(rows, rows.shape[0])
    is_first = _changes(rows[order]).any(1)
    starts = is_first.nonzero()[:, 0]
    results = [items[order[starts]].movedim(0, axis).contiguous()]
    if return_inverse:
        inverse = order.scatter(0, order, is_first.cumsum(0) - 1)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        ends = cat([starts, starts.new_full((1,), rows.shape[0])])
        results.append(ends[count_beside(starts, starts.shape[0]) + 1] - starts)
    return tuple(results) if results[1:] else results[0]


@register_method("unique")
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in rising order. Each NaN is distinct.

    With `return_inverse` a tuple adds where each of the input's went, and with `return_counts` how
    often each occurs.
    """
    return _runs(input, dim, True, return_inverse, return_counts)


@register_method("unique_consecutive")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique` that merges only neighbours. With `return_counts` it is a run-length encoding."""
    return _runs(input, dim, False, return_inverse, return_counts)


def _totals(size: int, bins: Tensor, weights: Tensor | None) -> Tensor:
    """Counts are int64 and sums float64, since a float32 total stops growing at 2**24 terms."""
    terms = bins.new_ones((), dtype=int64) if weights is None else weights.detach().to(float64)
    return terms.new_zeros(size).index_add(0, bins, terms.expand(bins.shape))


def _require_weights(name: str, input: Tensor, weights: Tensor | None) -> None:
    if weights is not None and (
        weights.ndim != input.ndim or any(map(differ, weights.shape, input.shape))
    ):
        raise ShapeError(f"{name} needs a weight for each of {input._spec}, not {weights._spec}")


@register_method("bincount")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often 0, 1, 2... occur in a vector of integers, or the sum of each one's `weights`."""
    if input.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"bincount takes integers, not {input._spec}; use .long()")
    if input.ndim != 1:
        raise ShapeError(f"bincount takes a vector, not {input._spec}; flatten it")
    if below(minlength := as_size(minlength), 0):
        raise ArgumentError(f"bincount: minlength cannot be negative, as {minlength} is")
    _require_weights("bincount", input, weights)
    bins = input.long()
    (size,) = read_sizes(cat([bins, bins.new_full((1,), minlength - 1)]).max() + 1)
    try:
        totals = _totals(size, bins, weights)
    except IndexingError:
        raise ArgumentError("bincount cannot count negative integers") from None
    return totals.to(float32) if weights is not None and weights.dtype is float32 else totals


def _limits(
    name: str, values: Tensor, given: Sequence[float] | None, margin: float
) -> tuple[Tensor, Tensor]:
    """The outer edges of the bins, in float64. Equal ones each move out by `margin`."""
    if given is None and 0 not in values.shape:
        low, high = values.min().double(), values.max().double()
    else:
        low, high = (values.new_full((), each, dtype=float64) for each in given or (0, 1))
    width = high - low
    if given is None and isinstance(width._current()._data, np.ndarray):
        given = low.item(), high.item()
    if given is not None and not 0 <= given[1] - given[0] < np.inf:
        raise ArgumentError(f"{name} needs a finite, rising range, not {tuple(given)}")
    widening = (width == 0) * margin
    return low - widening, high + widening


def _flat_floats(name: str, input: Tensor) -> Tensor:
    if input.dtype.kind is Kind.BOOL:
        raise DTypeError(f"{name} takes numbers, not {input._spec}; use .float()")
    return input.detach().flatten().to(input.dtype if input.dtype is float32 else float64)


def _bin_count(name: str, bins: Any) -> int:
    if below(count := as_size(bins), 1):
        raise ArgumentError(f"{name} needs at least one bin, not {count}")
    return count  # type: ignore[no-any-return]


def _binned(count: int, bins: Tensor, is_inside: Tensor, weights: Tensor | None) -> Tensor:
    """The last bin takes its upper edge too. What lies outside goes to a bin that is dropped."""
    return _totals(count + 1, bins.clamp(max=count - 1).where(is_inside, count), weights)[:count]


@register_method("histc")
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in `bins` equal bins from `min` to `max`, or if those are equal over the data."""
    values, count = _flat_floats("histc", input), _bin_count("histc", bins)
    limits = _limits("histc", values, None if min == max else (min, max), margin=1)
    low, high = (each.to(values.dtype) for each in limits)
    is_inside = (values >= low) & (values <= high)
    places = ((values - low) * count / (high - low)).nan_to_num(0, 0, 0).long()
    return _binned(count, places, is_inside, None).to(input.dtype)


@register_method("histogram")
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The counts and the edges of `bins` equal bins over `range`. A tensor gives the edges.

    Each element counts as its `weight`. With `density`, the result integrates to 1.
    """
    if not input.is_floating_point():
        raise DTypeError(f"histogram takes floats, not {input._spec}; use .float(), or bincount")
    _require_weights("histogram", input, weight)
    values = input.detach().flatten()
    if isinstance(bins, Tensor):
        if bins.ndim != 1 or range is not None:
            raise ArgumentError("histogram takes a vector of edges, or a count and a range")
        count, edges = _bin_count("histogram", bins.shape[0] - 1), bins.detach().clone()
    else:
        count = _bin_count("histogram", bins)
        low, high = _limits("histogram", values, range, margin=0.5)
        edges = low.lerp(high, count_beside(values, count + 1).double() / count).to(input.dtype)
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    places = searchsorted(edges, values, right=True) - 1
    totals = _binned(count, places, is_inside, None if weight is None else weight.flatten())
    if density:
        totals = totals.double() / totals.sum() / diff(edges)
    return Histogram(totals.to(input.dtype), edges)
