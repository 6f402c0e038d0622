"""Resampling to another size.

Every mode is linear and separable: along one axis it multiplies by a sparse matrix with a few taps
in each row. The gradient multiplies by the transposed matrices.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, floor, inf, pi
from typing import NamedTuple

import numpy as np

from wingrad.core.dim import deferred
from wingrad.core.dispatch import apply
from wingrad.core.dtype import float64
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Shape, Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.creation import count_beside
from wingrad.ops.sizes import Sizes, as_sizes, below

__all__ = ["interpolate"]


class Sampling(NamedTuple):
    """Where outputs lie among the inputs, and how they are computed from their neighbours."""

    mode: str  # "nearest", "nearest-exact", "linear", "cubic" or "area"
    scales: tuple[float, ...] | None = None  # output over input; None for the ratio of the sizes
    align_corners: bool = False
    antialias: bool = False


# For each of PyTorch's modes: the mode of Sampling, and the spatial rank that it is for.
_MODES = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "area": ("area", None),
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}


def adaptive_windows(size: int, count: int) -> tuple[Array, Array]:
    """The starts and stops of `count` windows that cover `size` entries as evenly as they can."""
    edges = np.arange(count + 1) * size
    return edges[:-1] // count, -(-edges[1:] // count)


def filter_weights(mode: str, distance: Array, sharpness: float) -> Array:
    """The triangle, or Keys's cubic whose slope at distance 1 is `sharpness`."""
    d = np.abs(distance)
    if mode == "linear":
        return np.asarray(np.maximum(1 - d, 0))
    near = ((sharpness + 2) * d - (sharpness + 3)) * d * d + 1
    far = sharpness * (d - 1) * (d - 2) ** 2
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _taps(size: int, count: int, scale: float | None, sampling: Sampling) -> tuple[Array, Array]:
    """The inputs that each of `count` outputs reads, and their weights: both (count, taps)."""
    mode, outputs = sampling.mode, np.arange(count)[:, None]
    if mode == "area":
        starts, stops = (edge[:, None] for edge in adaptive_windows(size, count))
        inputs = starts + np.arange((stops - starts).max(initial=0))
        return inputs, (inputs < stops) / (stops - starts)
    if sampling.align_corners:
        step = (size - 1) / (count - 1) if count > 1 else 0.0
    else:
        step = 1 / scale if scale else size / count
    if mode.startswith("nearest"):
        # PyTorch rounds this product to float32, which decides the pixel at an exact boundary.
        points = (outputs + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32)
        return (points * np.float32(step)).astype(np.intp), np.ones((count, 1))

    aligned = sampling.align_corners and not sampling.antialias
    centres = outputs * step if aligned else (outputs + 0.5) * step - 0.5
    stretch = max(step, 1) if sampling.antialias else 1
    reach = ceil(stretch * (1 if mode == "linear" else 2))
    inputs = np.floor(centres).astype(np.intp) + np.arange(1 - reach, 1 + reach)
    weights = filter_weights(
        mode, (inputs - centres) / stretch, -0.5 if sampling.antialias else -0.75
    )
    if sampling.antialias:  # as Pillow does, leave out what lies past the edge
        weights *= (inputs >= 0) & (inputs < size)
        weights /= weights.sum(1, keepdims=True)
    return inputs, weights


class Entries(NamedTuple):
    """Of a sparse matrix, in the order of their rows."""

    rows: Array
    columns: Array
    weights: Array


def matrix_for(
    axis: int, old: int, new: int, sampling: Sampling, transposed: bool
) -> Entries | None:
    """What takes a spatial axis from `old` entries to `new`; None if it stays as it is."""
    scale = sampling.scales[axis] if sampling.scales else None
    if old == new and copies_at_equal_size(sampling, axis):
        return None
    size, count = (new, old) if transposed else (old, new)
    inputs, weights = _taps(size, count, scale, sampling)
    outputs, taps = np.nonzero(weights)
    # Taps past the edge read the edge, so several may fall on one cell of the matrix.
    inputs = inputs[outputs, taps].clip(0, size - 1)
    rows, columns, width = (inputs, outputs, count) if transposed else (outputs, inputs, size)
    cells, cell_of_tap = np.unique(rows * width + columns, return_inverse=True)
    return Entries(*np.divmod(cells, width), np.bincount(cell_of_tap, weights[outputs, taps]))


@lru_cache(maxsize=128)
def _rounds(axis: int, old: int, new: int, sampling: Sampling, transposed: bool) -> list[Entries]:
    """The matrix in parts with no two entries in a row, so that NumPy can add each at once."""
    if (matrix := matrix_for(axis, old, new, sampling, transposed)) is None:
        return []
    rows, columns, weights = matrix
    turns = np.arange(rows.size) - np.searchsorted(rows, rows)
    order = np.argsort(turns, stable=True)
    groups = np.split(order, np.cumsum(np.bincount(turns))[:-1])
    return [Entries(rows[group], columns[group], weights[group]) for group in groups]


def _multiply(x: Array, axis: int, rounds: Sequence[Entries], count: int) -> Array:
    """The product of a sparse matrix of `count` rows with the C-ordered `x`, along `axis`."""
    result = None
    for rows, columns, weights in rounds:
        term = x.take(columns, axis)
        if (weights != 1).any():
            term *= weights.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if result is None and rows.size == count:
            result = term
            continue
        if result is None:
            result = np.zeros_like(x, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
        result[(*[slice(None)] * axis, slice(None) if rows.size == count else rows)] += term
    assert result is not None
    return result


def _resample(x: Array, size: Shape, sampling: Sampling, transposed: bool) -> Array:
    first = x.ndim - len(size)
    if not x.size or 0 in size:
        return np.zeros_like(x, shape=x.shape[:first] + size)
    # `take` is quick only on C-ordered arrays, so work with the axes in the order of memory.
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]) or -inf)
    result = np.ascontiguousarray(x.transpose(order), np.float32 if x.dtype == "f2" else None)
    # Outer axes move long runs of memory, so they take their turn while the array is large.
    grows = np.prod(size) > np.prod(x.shape[first:])
    for position, axis in list(enumerate(order))[:: -1 if grows else 1]:
        if axis < first:
            continue
        old, new = x.shape[axis], size[axis - first]
        if rounds := _rounds(axis - first, old, new, sampling, transposed):
            result = _multiply(result, position, rounds, new)
    result = result.transpose(np.argsort(order))
    return result.astype(x.dtype, copy=np.may_share_memory(result, x))


def _scale_counts_at_equal_size(sampling: Sampling) -> bool:
    """PyTorch's other modes copy an axis that keeps its size, even if its scale is not quite 1."""
    return sampling.mode in ("cubic", "nearest-exact") and not sampling.antialias


def copies_at_equal_size(sampling: Sampling, axis: int) -> bool:
    scale = sampling.scales[axis] if sampling.scales else None
    return not (scale and _scale_counts_at_equal_size(sampling))


def _infer_resize(x: Spec, *, size: Shape, sampling: Sampling) -> Spec:
    if not sampling.mode.startswith("nearest"):
        require_float(x)
    first = x.ndim - len(size)
    if any(below(length, 1) for length in (*x.shape[first:], *size)):
        raise ShapeError(f"sizes must be positive to resize {x.shape[first:]} to {size}")
    return x.with_shape(x.shape[:first] + size)


def _resize_gradient(call: Call, grad: Tensor, *, size: Shape, sampling: Sampling) -> Gradients:
    return [apply(RESIZE_GRAD, grad, size=call.inputs[0].shape[-len(size) :], sampling=sampling)]


def _resize_grad_gradient(
    call: Call, grad: Tensor, *, size: Shape, sampling: Sampling
) -> Gradients:
    return [apply(RESIZE, grad, size=call.inputs[0].shape[-len(size) :], sampling=sampling)]


# `size` is that of the result's last axes.
RESIZE = Op(
    "resize",
    _infer_resize,
    lambda x, size, sampling: _resample(x, size, sampling, transposed=False),
    _resize_gradient,
)
RESIZE_GRAD = Op(
    "resize_grad",
    _infer_resize,
    lambda grad, size, sampling: _resample(grad, size, sampling, transposed=True),
    _resize_grad_gradient,
)


def scaled_shape(shape: Shape, factors: Sequence[float]) -> Shape:
    return tuple(
        length * int(factor) if factor % 1 == 0 else deferred(scaled_size, length, factor)
        for length, factor in zip(shape, factors, strict=True)
    )


def scaled_size(size: int, scale: float) -> int:
    return floor(size * scale)


def _one_per_axis(name: str, value: float | Sequence[float], input: Tensor) -> tuple[float, ...]:
    rank = input.ndim - 2
    values = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank:
        raise ShapeError(
            f"interpolate of {input._spec}: {name} needs one number, or one for each of the "
            f"{rank} dimensions after (batch, channels), not {value}"
        )
    return values


def _lanczos(x: Tensor, new: int, scale: float | None) -> Tensor:
    """Resample the last axis with Lanczos's filter of three lobes, as a dense product."""
    old = x.shape[-1]
    if below(old, 1) or below(new, 1):
        raise ShapeError(f"interpolate: sizes must be positive to resize {old} to {new}")
    if old == new:
        return x.clone()
    step = x.new_full((), 1 / scale if scale else old, dtype=float64) / (1 if scale else new)
    centres = (count_beside(x, new).double() + 0.5) * step - 0.5
    angles = (count_beside(x, old).unsqueeze(1) - centres) * pi / step.clamp(min=1)
    weights = (3 * angles.sin() * (angles / 3).sin() / angles.square()).where(angles != 0, 1.0)
    weights = weights.where(angles.abs() < 3 * pi, 0.0)
    return x @ (weights / weights.sum(0)).to(x.dtype)


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after (batch, channels) to `size`, or by `scale_factor`.

    The modes "nearest", "nearest-exact" and "area" take any number of them, "linear" one,
    "bilinear", "bicubic" and "lanczos" two, and "trilinear" three.
    """
    if mode not in _MODES:
        raise ArgumentError(f"interpolate: the mode must be one of {list(_MODES)}, not {mode!r}")
    family, rank = _MODES[mode]
    if input.ndim < 3 or rank not in (None, input.ndim - 2):
        raise ShapeError(
            f"interpolate with the mode {mode!r} takes (batch, channels) and "
            f"{rank or 'one or more'} further dimensions, not {input._spec}"
        )
    if align_corners is not None and rank is None:
        raise ArgumentError(f"interpolate: align_corners has no meaning for the mode {mode!r}")
    if antialias and rank != 2:
        raise ArgumentError(f"interpolate: antialias has no meaning for the mode {mode!r}")
    if family == "lanczos" and (align_corners or not antialias):
        raise ArgumentError("interpolate: 'lanczos' needs antialias=True, and no align_corners")

    scales = None
    if size is not None and scale_factor is None and not recompute_scale_factor:
        shape = as_sizes(_one_per_axis("size", size, input))  # type: ignore[arg-type]
    elif size is None and scale_factor is not None:
        factors = tuple(map(float, _one_per_axis("scale_factor", scale_factor, input)))
        if not all(0 < factor < inf for factor in factors):
            raise ArgumentError(f"interpolate: scale_factor must be positive, not {scale_factor}")
        shape = scaled_shape(input.shape[2:], factors)
        scales = None if recompute_scale_factor or family == "area" else factors
    else:
        raise ArgumentError(
            "interpolate needs either size or scale_factor; recompute_scale_factor goes with "
            "the second"
        )
    if family == "lanczos":
        require_float(input._spec)
        for new, scale in zip(shape, scales or (None, None), strict=True):
            input = _lanczos(input.transpose(2, 3), new, scale)
        return input.contiguous()
    sampling = Sampling(family, scales, bool(align_corners), bool(antialias))
    return apply(RESIZE, input, size=shape, sampling=sampling)
