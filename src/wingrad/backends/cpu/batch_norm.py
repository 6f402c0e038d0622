"""Batch normalisation: sums by channel, and an affine map by channel."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.backends.cpu.elementwise import likeliest_to_die
from wingrad.backends.cpu.formulas import Epilogue, encoded
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.core.dtype import float32
from wingrad.core.op import Array, Kernel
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
from wingrad.ops.fused import FUSED_AFFINE, FUSED_CHANNEL_SUMS, Formula

_quietly = np.errstate(all="ignore")


def _pixels(launches: Launches, x: View) -> View:
    """(batch, channels, ...) as a matrix with a column for each channel."""
    order = channels_last(x.ndim)
    x = x if x.is_adjacent_along(1) else launches.dense(x, order)
    return launches.rows(x.permuted(*order), x.shape[0] * prod(x.shape[2:]), x.shape[1])


def _as_images(launches: Launches, x: View) -> View:
    if x.ndim == 4:
        return launches.images(x)
    return _pixels(launches, x).permuted(1, 0).sliced((None,)).planar()


def _with_long_rows(images: list[View]) -> list[View]:
    """Each image as one row of pixels, if none of them has gaps between its rows."""
    shape = *images[0].shape[:2], 1, prod(images[0].shape[2:])
    joined = [view for each in images if (view := each.reshaped(shape))]
    return joined if len(joined) == len(images) else images


def _affine(
    launches: Launches, x: View, center: View, scale: View, factor: View | None, epilogue: Epilogue
) -> View:
    over = launches.site.operands[-2 if factor else -1] if epilogue.residual else None
    y = launches.result(channels_last(x.ndim), over=over, may_have_gaps=True)
    vectors = [each and launches.dense(each) for each in (center, scale, factor)]
    images = _as_images(launches, y), _as_images(launches, x)
    launches.add("channel_affine", images, vectors, epilogue.arguments())
    return y


@native(CHANNEL_AFFINE)
def _channel_affine(
    launches: Launches, x: View, center: View, scale: View, shift: View, *addend: View
) -> View:
    epilogue = Epilogue(launches.dense(shift), _as_images(launches, addend[0]) if addend else None)
    return _affine(launches, x, center, scale, addend[1] if addend else None, epilogue)


@native(FUSED_AFFINE)
def _fused_affine(
    launches: Launches,
    x: View,
    center: View,
    scale: View,
    shift: View,
    *others: View,
    activation: Formula | None,
) -> View:
    epilogue = Epilogue.of(launches, shift, others, activation, lambda v: _as_images(launches, v))
    return _affine(launches, x, center, scale, None, epilogue)


@native(CHANNEL_SUMS)
def _channel_sums(launches: Launches, grad: View, x: View, center: View) -> list[View]:
    sums = [launches.result(index=index) for index in range(2)]
    matrices = _pixels(launches, grad), _pixels(launches, x)
    launches.add("channel_sums", matrices, launches.dense(center), sums)
    return sums


@native(
    FUSED_CHANNEL_SUMS,
    accepts=lambda x, *others, formula: are_floats(x, *others) and 3 <= x.ndim <= 4,
)
def _fused_channel_sums(launches: Launches, x: View, *others: View, formula: Formula) -> list[View]:
    vectors = [*map(launches.dense, others[:3])]
    operands = [each.broadcast_to(x.shape) for each in others[3:]]
    grad = launches.result(channels_last(x.ndim), over=likeliest_to_die(operands, float32))
    sums = [launches.result(index=index) for index in (1, 2)]
    images = _with_long_rows([grad.planar(), launches.images(x), *map(View.planar, operands)])
    steps = len(operands), images[2:], encoded(formula, [float32] * formula.inputs)
    launches.add("channel_sums_of_formula", images[:2], vectors, steps, sums)
    return [grad, *sums]


@native(CHANNEL_MOMENTS, BATCH_STATISTICS)
def _statistics(launches: Launches, x: View, *weight: View, eps: float = 0.0) -> list[View]:
    """The mean and the variance and, with a weight, the factor on a deviation from the mean."""
    mean, variance, *scale = results = [launches.empty(x.shape[1:2]) for _ in (0, 1, *weight)]
    scaling = (launches.dense(weight[0]), eps, scale) if weight else None
    launches.add("channel_moments", _pixels(launches, x), mean, variance, scaling)
    return results


@native(BATCH_NORM_TRAINING)
def _training(launches: Launches, x: View, weight: View, bias: View, *, eps: float) -> list[View]:
    mean, variance, scale = _statistics(launches, x, weight, eps=eps)
    return [_affine(launches, x, mean, scale, None, Epilogue(launches.dense(bias))), mean, variance]


# A graph fuses the ops that these two stand for. In eager mode, NumPy is quicker than those ops.


@GRADIENT_FACTORS.kernel("cpu")
def _gradient_factors(*specs: Spec, eps: float, count: int) -> Kernel | None:
    @_quietly
    def kernel(total: Array, moment: Array, variance: Array, weight: Array) -> list[Array]:
        inverse_std = 1 / np.sqrt(variance + eps)
        weight_grad, scale = moment * inverse_std, weight * inverse_std
        slope, shift = weight_grad * scale * inverse_std / -count, total * scale / -count
        return [weight_grad, slope, shift, scale]

    return kernel if are_floats(*specs) else None


@MOVING_AVERAGE.kernel("cpu")
def _moving_average(*specs: Spec, kept: float, share: float) -> Kernel | None:
    kernel = _quietly(lambda average, observed: average * kept + observed * share)
    return kernel if are_floats(*specs) else None
