"""Batch normalisation, and the sum by channel that is a bias's gradient."""

from __future__ import annotations

from functools import partial
from math import prod

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.activations import native_activation
from wingrad.backends.cpu.arrays import are_native, empty_channels_last, flat, partial_sums, rows
from wingrad.core.op import Array, Kernel, Writer
from wingrad.core.spec import Spec
from wingrad.ops.batch_norm import (
    BATCH_NORM_TRAINING,
    BATCH_STATISTICS,
    CHANNEL_AFFINE,
    CHANNEL_MOMENTS,
    CHANNEL_SUMS,
    GRADIENT_FACTORS,
    MOVING_AVERAGE,
)
from wingrad.ops.fused import FUSED_AFFINE, Activation
from wingrad.ops.reductions import SUM

_quietly = np.errstate(all="ignore")


@_quietly
def _sums(grad: Array, x: Array | None = None, center: Array | None = None) -> list[Array]:
    sums = partial_sums(grad.size, 2 * grad.shape[1])
    if x is None or center is None:
        _native.channel_sums(rows(grad), None, None, sums)
    else:
        _native.channel_sums(rows(grad), rows(x), flat(center), sums)
    return list(sums.sum(0).astype(np.float32).reshape(2, -1))


def _affine(x: Spec, *others: Spec, activation: Activation | None = None) -> Writer | None:
    native = native_activation(activation)

    def write(y: Array, x: Array, center: Array, scale: Array, shift: Array, *more: Array) -> None:
        addend, factor = rows(more[0]) if more else None, flat(more[1]) if more[1:] else None
        vectors = flat(center), flat(scale), flat(shift)
        _native.channel_affine(rows(x), *vectors, addend, factor, native, rows(y))

    overwrites = 4 if others[3:] else None
    writer = Writer(empty_channels_last, x.shape, write, may_overwrite=overwrites)
    return writer if are_native(x, *others) else None


CHANNEL_AFFINE.kernel("cpu")(_affine)
FUSED_AFFINE.kernel("cpu")(_affine)


@CHANNEL_SUMS.kernel("cpu")
def _channel_sums(*specs: Spec) -> Kernel | None:
    return _sums if are_native(*specs) else None


@_quietly
def _moments(matrix: Array) -> tuple[Array, Array]:
    """In float64."""
    sums = partial_sums(matrix.size, 2 * matrix.shape[1])
    _native.channel_moments(matrix, sums)
    offset, square = sums.sum(0).reshape(2, -1) / len(matrix)
    return matrix[0] + offset, np.maximum(square - offset * offset, 0)


@CHANNEL_MOMENTS.kernel("cpu")
def _channel_moments(x: Spec) -> Kernel | None:
    return (lambda x: list(np.array(_moments(rows(x)), np.float32))) if are_native(x) else None


@_quietly
def _statistics(x: Array, weight: Array, eps: float) -> list[Array]:
    mean, variance = _moments(rows(x))
    return list(np.array([mean, variance, weight / np.sqrt(variance + eps)], np.float32))


@GRADIENT_FACTORS.kernel("cpu")
def _gradient_factors(*specs: Spec, eps: float, count: int) -> Kernel | None:
    @_quietly
    def kernel(total: Array, moment: Array, variance: Array, weight: Array) -> list[Array]:
        inverse_std = 1 / np.sqrt(variance + eps)
        weight_grad, scale = moment * inverse_std, weight * inverse_std
        slope, shift = weight_grad * scale * inverse_std / -count, total * scale / -count
        return [weight_grad, slope, shift, scale]

    return kernel if are_native(*specs) else None


@MOVING_AVERAGE.kernel("cpu")
def _moving_average(*specs: Spec, kept: float, share: float) -> Kernel | None:
    kernel = _quietly(lambda average, observed: average * kept + observed * share)
    return kernel if are_native(*specs) else None


@BATCH_STATISTICS.kernel("cpu")
def _batch_statistics(x: Spec, _: Spec, *, eps: float) -> Kernel | None:
    return partial(_statistics, eps=eps) if are_native(x) else None


@BATCH_NORM_TRAINING.kernel("cpu")
def _training(x: Spec, *_: Spec, eps: float) -> Kernel | None:
    def kernel(x: Array, weight: Array, bias: Array) -> list[Array]:
        matrix, y = rows(x), empty_channels_last(x.shape)
        mean, variance, scale = _statistics(matrix, weight, eps)
        _native.channel_affine(matrix, mean, scale, flat(bias), None, None, None, rows(y))
        return [y, mean, variance]

    return kernel if are_native(x) else None


@SUM.kernel("cpu")
def _sum(x: Spec, *, axes: tuple[int, ...], keepdims: bool) -> Kernel | None:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if not are_native(x) or len(kept) != 1 or x.ndim < 2 or prod(x.shape) < 8192:
        return None
    shape = tuple(x.shape[axis] if axis in kept else 1 for axis in range(x.ndim))

    def kernel(x: Array) -> Array:
        if x.strides[kept[0]] != 4:
            return SUM.reference(x, axes=axes, keepdims=keepdims)  # type: ignore[no-any-return]
        return _sums(np.moveaxis(x, kept[0], 1))[0].reshape(shape if keepdims else -1)

    return kernel
