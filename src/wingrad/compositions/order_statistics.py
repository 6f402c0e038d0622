"""Medians, quantiles and modes, all of which sort."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import overload

from wingrad.compositions.running import cummax, positions
from wingrad.core.dtype import float32, float64, int64
from wingrad.core.methods.arithmetic import Extremum
from wingrad.core.mode import mode as _mode
from wingrad.core.spec import canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.ops.elementwise import where
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import as_size, below

__all__ = ["kthvalue", "median", "mode", "nanmedian", "nanquantile", "quantile"]

_ROUNDINGS = {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}
_INTERPOLATIONS = ("linear", "midpoint", *_ROUNDINGS)


def _choose(
    name: str, input: Tensor, dim: int, keepdim: bool, position: Callable[[Tensor, int], Tensor]
) -> Extremum:
    """The element of each line that `position(input, axis)` points at."""
    axis = canonical_axis(dim, require_tensor(input, name).ndim)
    lines = input if input.ndim else input.reshape(1)
    if lines.shape[axis] == 0:
        raise IndexingError(f"{name} of {input._spec}: dimension {axis} is empty")
    indices = position(lines.detach(), axis)
    values = lines.gather(axis, indices)
    if keepdim and input.ndim:
        return Extremum(values, indices)
    return Extremum(values.squeeze(axis), indices.squeeze(axis))


@register_method("kthvalue")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Extremum:
    """The `k`-th smallest value along `dim`, counted from 1, and its index."""

    def position(x: Tensor, axis: int) -> Tensor:
        if below(as_size(k), 1) or below(x.shape[axis], k):
            raise ArgumentError(f"kthvalue: k must be from 1 to {x.shape[axis]}, not {k}")
        return x.topk(k, axis, largest=False).indices.narrow(axis, k - 1, 1)

    return _choose("kthvalue", input, dim, keepdim, position)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor | Extremum:
    def position(x: Tensor, axis: int) -> Tensor:
        is_nan = x.isnan()
        numbers = (~is_nan).sum(axis, keepdim=True)
        rank = (numbers - 1).clamp(min=0) // 2
        if name == "median":  # NaN is sorted last
            rank = where(is_nan.any(axis, keepdim=True), numbers, rank)
        return x.argsort(axis).gather(axis, rank)

    if dim is not None:
        return _choose(name, input, dim, keepdim, position)
    flat = require_tensor(input, name).flatten()
    if flat.shape[0] == 0 and flat.is_floating_point():
        return flat.sum() + math.nan
    value = _choose(name, flat, 0, False, position).values
    if not value.requires_grad:
        return value
    # Equal elements share the gradient, as they do that of `amax`.
    return where((flat == value) | (flat.isnan() & value.isnan()), flat, -math.inf).amax()


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Extremum: ...
@register_method("median")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Extremum:
    """The middle element, or the lower of the two; along `dim`, with its index. NaN wins."""
    return _median("median", input, dim, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Extremum: ...
@register_method("nanmedian")
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Extremum:
    """The `median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@register_method("mode")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Extremum:
    """The commonest value along `dim`, or the smallest such, and where it last occurs."""

    def position(x: Tensor, axis: int) -> Tensor:
        ordered, order = x.sort(axis)
        places = positions(x, axis)
        run_starts = cummax(where(ordered != ordered.roll(1, axis), places, 0), axis).values
        return order.gather(axis, (places - run_starts).argmax(axis, keepdim=True))

    return _choose("mode", input, dim, keepdim, position)


def _levels(name: str, q: Tensor | float, input: Tensor) -> Tensor:
    """`q` as a tensor. Numbers that only a graph's run will know cannot be checked."""
    levels = q.to(input.dtype) if isinstance(q, Tensor) else input.new_tensor(q)
    if levels.ndim > 1:
        raise ShapeError(f"{name}: q must be a number or a vector, not {levels._spec}")
    if isinstance(q, float | int):
        is_valid = 0 <= q <= 1
    else:
        is_valid = _mode.recorder is not None or bool(((levels >= 0) & (levels <= 1)).all())
    if not is_valid:
        raise ArgumentError(f"{name}: q must be from 0 to 1, not {q}")
    return levels


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if require_tensor(input, name).dtype not in (float32, float64):
        raise DTypeError(f"{name} of {input._spec}: the input must be float32 or float64")
    if interpolation not in _INTERPOLATIONS:
        raise ArgumentError(f"interpolation is one of {_INTERPOLATIONS}, not {interpolation!r}")
    if input.numel() == 0:
        raise ShapeError(f"{name} of {input._spec}: the input is empty")
    levels = _levels(name, q, input)
    axes = range(input.ndim) if dim is None else [canonical_axis(dim, input.ndim)]
    lines = input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)
    ordered, is_nan = lines.sort().values, lines.isnan()
    last = ((~is_nan).sum(-1, keepdim=True) - 1).clamp(min=0)
    ranks = levels.flatten() * last
    if name == "quantile":  # NaN is sorted last
        has_nan = is_nan.any(-1, keepdim=True)
        last = last.masked_fill(has_nan, lines.shape[-1] - 1)
        ranks = where(has_nan, last, ranks)

    def at(whole: Tensor) -> Tensor:
        return ordered.gather(-1, whole.to(int64).minimum(last))

    if interpolation in _ROUNDINGS:
        result = at(_ROUNDINGS[interpolation](ranks))
    else:
        weight = ranks - ranks.floor() if interpolation == "linear" else 0.5
        result = at(ranks.floor()).lerp(at(ranks.ceil()), weight)
    result = result.masked_fill(((levels < 0) | (levels > 1)).flatten(), math.nan)
    kept = [1 if i in axes else n for i, n in enumerate(input.shape) if keepdim or i not in axes]
    return result.movedim(-1, 0).reshape((*levels.shape, *kept))


@register_method("quantile")
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which a share `q` of the elements lie. A vector `q` adds a first dimension.

    Between two elements, `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@register_method("nanquantile")
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The `quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
