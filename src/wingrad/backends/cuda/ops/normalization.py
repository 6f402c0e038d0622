"""Batch and layer normalisation: one pass for the statistics, and one to apply them."""

from __future__ import annotations

from functools import partial
from math import prod

from wingrad.backends.cuda import maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import Fold
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.reductions import reduced
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.dtype import float64
from wingrad.core.op import Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.ops.batch_norm import (
    BATCH_NORM_TRAINING,
    CHANNEL_AFFINE,
    CHANNEL_SUMS,
    axes_but_channels,
)
from wingrad.ops.normalization import LAYER_NORM

# Deviations from any one of the values are small enough for their squares not to cancel.
_MOMENTS = Fold(
    "Sums",
    "{}",
    "with_square(double(x) - first)",
    finish="""
  const double offset = total.first / count;
  const double spread = larger(total.second / count - offset * offset, 0.0);
  mean = first + offset, variance = spread, inverse_std = 1 / sqrt(spread + eps);""",
)
_SUMS = Fold(
    "Sums", "{}", "Sums{grad, grad * (x - center)}", finish="y = total.first, z = total.second;"
)


def _standardize(
    x: GpuArray, weight: GpuArray, bias: GpuArray, axes: Shape, eps: float
) -> list[GpuArray]:
    """The result, the mean and the variance."""
    mean, variance, inverse_std = (reduced(x, axes, x.wide_dtype) for _ in range(3))
    first = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    moments = {"mean": Out(mean), "variance": Out(variance), "inverse_std": Out(inverse_std)}
    _MOMENTS(axes, x=x, first=first, count=prod(x.shape[i] for i in axes), eps=eps, **moments)
    y, body = x.new_like(), "y = (x - mean) * (inverse_std * weight) + bias;"
    maps.run(body, y=Out(y), x=x, mean=mean, inverse_std=inverse_std, weight=weight, bias=bias)
    return [y, mean, variance]


def _suits_one_pass(x: Spec) -> bool:
    """It needs totals that are wider than the values."""
    return x.dtype is not float64 and 0 not in x.shape


def _batch_norm(x: GpuArray, weight: GpuArray, bias: GpuArray, *, eps: float) -> list[GpuArray]:
    weight, bias = weight.as_channels_of(x), bias.as_channels_of(x)
    y, *statistics = _standardize(x, weight, bias, axes_but_channels(x.ndim), eps)
    return [y, *(each.reshape(x.shape[1:2]).astype(x.dtype) for each in statistics)]


@BATCH_NORM_TRAINING.kernel("cuda")
def _training(x: Spec, *_: Spec, eps: float) -> Kernel | None:
    return partial(_batch_norm, eps=eps) if _suits_one_pass(x) else None


@LAYER_NORM.kernel("cuda")
def _layer_norm(x: Spec, weight: Spec, _: Spec, *, eps: float) -> Kernel | None:
    axes = tuple(range(x.ndim - weight.ndim, x.ndim))
    return (lambda *arrays: _standardize(*arrays, axes, eps)[0]) if _suits_one_pass(x) else None  # type: ignore[call-arg]


@implements(CHANNEL_AFFINE)
def _affine(
    x: GpuArray, center: GpuArray, scale: GpuArray, shift: GpuArray, *addend: GpuArray
) -> GpuArray:
    vectors = {"center": center, "scale": scale, "shift": shift}
    operands = {name: vector.as_channels_of(x) for name, vector in vectors.items()}
    y, expression = x.new_like(), "(x - center) * scale + shift"
    if addend:
        expression += " + grad * factor"
        operands |= {"grad": addend[0], "factor": addend[1].as_channels_of(x)}
    maps.run(f"y = {expression};", y=Out(y), x=x, **operands)
    return y


@implements(CHANNEL_SUMS)
def _sums(grad: GpuArray, x: GpuArray, center: GpuArray) -> list[GpuArray]:
    axes = axes_but_channels(x.ndim)
    total, moment = reduced(x, axes), reduced(x, axes)
    _SUMS(axes, x=x, grad=grad, center=center.as_channels_of(x), y=Out(total), z=Out(moment))
    return [total.reshape(x.shape[1:2]), moment.reshape(x.shape[1:2])]
