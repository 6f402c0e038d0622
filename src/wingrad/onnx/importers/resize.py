"""Resize and Upsample.

What PyTorch's `interpolate` can do is one RESIZE op. The rest takes one axis at a time, as a
weighted sum of a few slices of the input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil, floor, inf
from operator import eq
from typing import NamedTuple

import numpy as np

from wingrad.core.dim import deferred, equal, is_assuming, known, suppose
from wingrad.core.dispatch import apply
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.numbers import numbers, sizes_tensor
from wingrad.onnx.numbers import sizes as read_sizes
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.ops.creation import arange
from wingrad.ops.resize import RESIZE, Sampling, filter_weights, scaled_size
from wingrad.ops.sizes import below, distinct_axes

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_COORDINATES = (
    *_CENTRED,
    *("align_corners", "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"),
)
_NEARLY_HALF = 0.5 + 1e-6  # a tie that rounding has moved a little is still a tie
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - _NEARLY_HALF),
    "round_prefer_ceil": lambda position: np.floor(position + _NEARLY_HALF),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float | None = None  # None where it is new / old
    start: float = 0.0  # of the region of interest, as a fraction of the input
    end: float = 1.0

    @property
    def is_kept(self) -> bool:
        return self == _Axis(self.old, self.old)

    @property
    def is_multiplied(self) -> bool:
        """Whether the size grows by a whole factor."""
        return self.scale is None and (
            self.new % self.old == 0 or suppose(_divides, self.old, self.new)
        )


def _divides(old: int, new: int) -> bool:
    return new % old == 0


class _Method(NamedTuple):
    mode: str
    coordinates: str = "asymmetric"
    rounding: str | None = None  # None before opset 11: down to enlarge, and up to shrink
    sharpness: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    fill: float = 0.0


@importer("Upsample", settings=(1,))
def upsample(
    x: Tensor, factors: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Tensor:
    if mode not in ("nearest", "linear"):
        unsupported("mode", mode)
    axes = _scaled(x.shape, scales if factors is None else numbers(factors))
    return _resample(x, axes, _Method(mode))


@importer("Resize", settings=(1, 2))
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Shape | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if opset < 11:
        return upsample(x, roi, mode=mode)  # the scales came second
    if mode not in ("nearest", "linear", "cubic"):
        unsupported("mode", mode)
    if coordinate_transformation_mode not in _COORDINATES:
        unsupported("coordinate_transformation_mode", coordinate_transformation_mode)
    if nearest_mode not in _ROUNDINGS:
        unsupported("nearest_mode", nearest_mode)
    chosen = distinct_axes(axes or range(x.ndim), x.ndim)
    old = tuple(x.shape[axis] for axis in chosen)
    factors, wanted = () if scales is None else numbers(scales), read_sizes(sizes)
    if bool(factors) == bool(wanted):
        raise ArgumentError("it needs either scales or sizes, and not both")
    changes = _scaled(old, factors) if factors else _sized(old, wanted, keep_aspect_ratio_policy)
    if coordinate_transformation_mode == "tf_crop_and_resize":
        changes = _cropped(changes, () if roi is None else numbers(roi))
    by_axis = dict(zip(chosen, changes, strict=True))
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return _resample(x, [by_axis.get(i, _Axis(n, n)) for i, n in enumerate(x.shape)], method)


def _scaled(shape: Shape, scales: Sequence[float]) -> list[_Axis]:
    if len(scales) != len(shape) or not all(0 < scale < inf for scale in scales):
        raise ArgumentError(f"the sizes {shape} need one positive scale each, not {scales}")
    axes = []
    for size, scale in zip(shape, scales, strict=True):
        if scale % 1 == 0:
            axes.append(_Axis(size, size * int(scale)))
        elif scale * 256 % 1 == 0:  # the product is exact, so the size may be dynamic
            axes.append(_Axis(size, deferred(scaled_size, size, scale), scale))
        else:
            axes.append(_Axis(size, deferred(_scaled_in_float32, size, scale), scale))
    return axes


def _scaled_in_float32(size: int, scale: float) -> int:
    """There 10 * 0.7 is 7, and not just less."""
    return floor(np.float32(size) * np.float32(scale))


def _sized(shape: Shape, sizes: Shape, policy: str) -> list[_Axis]:
    if len(sizes) != len(shape) or any(below(size, 0) for size in sizes):
        raise ArgumentError(f"the sizes {shape} cannot be resized to {sizes}")
    if policy == "stretch":
        return list(map(_Axis, shape, sizes))
    if policy not in ("not_larger", "not_smaller"):
        unsupported("keep_aspect_ratio_policy", policy)
    shape, sizes = tuple(map(int, shape)), tuple(map(int, sizes))
    ratios = [new / max(old, 1) for old, new in zip(shape, sizes, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [_Axis(size, floor(size * scale + 0.5), scale) for size in shape]


def _cropped(axes: list[_Axis], roi: Sequence[float]) -> list[_Axis]:
    if len(roi) != 2 * len(axes):
        raise ArgumentError(f"roi needs a start and an end for each of {len(axes)} axes: {roi}")
    return [axis._replace(start=roi[i], end=roi[i + len(axes)]) for i, axis in enumerate(axes)]


def _may_differ(axis: _Axis) -> bool:
    return not known(axis.new - axis.old)


def _equal(first: int, second: int) -> bool:
    return equal(first, second) if is_assuming() else first == second


def _resample(x: Tensor, axes: Sequence[_Axis], method: _Method) -> Tensor:
    axes = [
        axis._replace(new=axis.old)
        if _may_differ(axis) and suppose(eq, axis.old, axis.new)
        else axis
        for axis in axes
    ]
    shape = tuple(axis.new for axis in axes)
    require_size(shape, x.dtype)
    changed = [i for i, axis in enumerate(axes) if not axis.is_kept]
    if 0 in shape:
        return x.new_zeros(shape)
    if 0 in x.shape:
        raise ShapeError(f"the empty {x._spec} cannot be resized to {shape}")
    dtype = x.dtype
    if method.mode != "nearest" and not x.is_floating_point():
        x = x.double()
    if x.ndim > 2 and min(changed, default=0) >= 2 and (sampling := _native(axes[2:], method)):
        x = apply(RESIZE, x, size=shape[2:], sampling=sampling)
    else:
        for i in sorted(changed, key=lambda i: not below(axes[i].new, axes[i].old)):
            x = _resample_axis(x, i, axes[i], method)
    if x.dtype is dtype:
        return x
    limits = np.iinfo(dtype.numpy)
    return x.round().clamp(float(limits.min), float(limits.max)).to(dtype)


def _native(axes: Sequence[_Axis], method: _Method) -> Sampling | None:
    """The settings with which RESIZE gives the same result, if there are any."""
    coordinates, rounding = method.coordinates, method.rounding or "floor"
    if method.mode == "nearest":
        repeats = (coordinates, rounding) == ("asymmetric", "floor") or (
            coordinates in _CENTRED and rounding.startswith("round")
        )
        if repeats and all(axis.is_multiplied for axis in axes):
            return Sampling("nearest-exact")  # it samples mid-pixel, where rounding cannot matter
        return None
    if method.antialias or (
        method.mode == "cubic" and (method.exclude_outside or method.sharpness != -0.75)
    ):
        return None
    if coordinates == "align_corners":
        return Sampling(method.mode, align_corners=True)
    if coordinates not in ("half_pixel", "pytorch_half_pixel") or any(
        (coordinates != "half_pixel" and _equal(axis.new, 1))
        or (axis.scale and _equal(axis.new, axis.old))
        for axis in axes
    ):
        return None
    if all(axis.scale is None for axis in axes):
        return Sampling(method.mode)
    return Sampling(method.mode, tuple(axis.scale or float(axis.new // axis.old) for axis in axes))


def _positions(axis: _Axis, coordinates: str, dtype: type[np.floating]) -> Array:
    """Where each output lies among the inputs."""
    old, new, scale = axis.old, axis.new, axis.scale or axis.new / axis.old
    outputs: Array = np.arange(new, dtype=dtype)
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        if new == 1:
            middle = (axis.start + axis.end) / 2 if coordinates == "tf_crop_and_resize" else 0
            return outputs + middle * (old - 1)
        return outputs * (axis.end - axis.start) * (old - 1) / (new - 1) + axis.start * (old - 1)
    if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and new == 1):
        return outputs / scale
    if coordinates == "tf_half_pixel_for_nn":
        return (outputs + 0.5) / scale
    offset = (old - new / scale) / 2 if coordinates == "half_pixel_symmetric" else 0
    return np.asarray(offset + (outputs + 0.5) / scale - 0.5)


def _taps(axis: _Axis, positions: Array, method: _Method) -> tuple[Array, Array]:
    """The inputs that each output reads, and their weights: both (taps, outputs)."""
    stretch = max(1 / (axis.scale or axis.new / axis.old), 1) if method.antialias else 1
    reach = ceil(stretch * (1 if method.mode == "linear" else 2))
    inputs = np.floor(positions) + np.arange(1 - reach, 1 + reach)[:, None]
    weights = filter_weights(method.mode, (inputs - positions) / stretch, method.sharpness)
    if method.exclude_outside:
        weights *= (inputs >= 0) & (inputs < axis.old)
    totals = weights.sum(0)
    return inputs, weights / np.where(totals == 0, 1, totals)


def _floor_positions(axis: _Axis) -> Tensor:
    """The inputs that PyTorch's "nearest" exports read, as ops, so that sizes may be dynamic."""
    old, new = sizes_tensor((axis.old, axis.new)).unbind()
    positions = arange(axis.new).float() / (axis.scale or new.float() / old.float())
    return positions.long().minimum(old - 1)


def _resample_axis(x: Tensor, dim: int, axis: _Axis, method: _Method) -> Tensor:
    if method[:3] == ("nearest", "asymmetric", "floor") and not known(axis.old, axis.new):
        return x.index_select(dim, _floor_positions(axis))
    axis = axis._replace(old=int(axis.old), new=int(axis.new))  # the weights follow from these

    def select(inputs: Array) -> Tensor:
        return x.index_select(dim, from_array(inputs.clip(0, axis.old - 1).astype(np.int64)))

    def along(values: Array) -> Tensor:
        return from_array(values.reshape(-1, *[1] * (x.ndim - 1 - dim)))

    if method.mode == "nearest":
        # Scales are float32, and rounding to it decides the pixel at an exact boundary.
        positions = _positions(axis, method.coordinates, np.float32)
        rounding = method.rounding or ("ceil" if axis.new < axis.old else "floor")
        result = select(_ROUNDINGS[rounding](positions))
    else:
        positions = _positions(axis, method.coordinates, np.float64)
        inputs, weights = _taps(axis, positions, method)
        taps = zip(inputs, weights.astype(x.dtype.numpy), strict=True)
        result = reduce(Tensor.add, (select(tap) * along(weight) for tap, weight in taps))
    if method.coordinates != "tf_crop_and_resize":
        return result
    return result.masked_fill(along((positions < 0) | (positions > axis.old - 1)), method.fill)
