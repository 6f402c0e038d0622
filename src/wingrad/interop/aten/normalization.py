"""Batch, layer, group and weight norms."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten import stand_ins
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import batch_norm, normalization
from wingrad.ops.batch_norm import CHANNEL_AFFINE, CHANNEL_SUMS, MOVING_AVERAGE
from wingrad.ops.fused import FUSED_AFFINE

Results = tuple[Any, ...]


def _or_filled(given: Tensor | None, value: float, x: Tensor, shape: Shape) -> Tensor:
    return x.new_full(shape, value) if given is None else given


def _affine(x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    return [_or_filled(weight, 1, x, shape), _or_filled(bias, 0, x, shape)]


def _count(x: Tensor) -> int:
    return prod((x.shape[0], *x.shape[2:]))


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_inference(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Results:
    weight, bias = _affine(x, x.shape[1:2], weight, bias)
    y = batch_norm.batch_norm_inference(x, mean, variance, weight, bias, eps)
    return y, lambda: x.new_zeros(0), lambda: x.new_zeros(0)


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_averages(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, _: float, eps: float
) -> Results:
    weight, bias = _affine(x, x.shape[1:2], weight, bias)
    y, mean, variance = batch_norm.batch_norm_training(x, weight, bias, eps)
    return y, mean, lambda: (variance + eps).rsqrt()


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm_with_averages(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    running = running_mean, running_var
    if not training:
        return *batch_norm_inference(x, weight, bias, *running, momentum, eps), *running
    weight, bias = _affine(x, x.shape[1:2], weight, bias)
    y, mean, variance = batch_norm.batch_norm_training(x, weight, bias, eps)
    unbiased = variance.detach() * _count(x) / (_count(x) - 1)
    averages = [
        apply(MOVING_AVERAGE, old, new, kept=1 - momentum, share=momentum)
        for old, new in zip(running, (mean.detach(), unbiased), strict=True)
    ]
    return y, mean, lambda: (variance + eps).rsqrt(), *averages


@lowers(stand_ins.normalized)
def normalized(
    x: Tensor, mean: Tensor, inverse_std: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    weight, bias = _affine(x, x.shape[1:2], weight, bias)
    return apply(FUSED_AFFINE, x, mean, weight * inverse_std, bias, activation=None)


@lowers(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    training: bool,
    eps: float,
    needs: Sequence[bool],
) -> Results:
    """`ops/batch_norm.py` derives it."""
    if not training:
        mean, inverse_std = running_mean, (running_var + eps).rsqrt()
    total, moment = apply_multi(CHANNEL_SUMS, grad, x, mean)
    of_weight, scale = moment * inverse_std, inverse_std if weight is None else weight * inverse_std
    if not training:
        zero = mean.new_zeros(mean.shape)
        return apply(CHANNEL_AFFINE, grad, zero, scale, zero), of_weight, total
    factor = scale / -_count(x)
    slope, shift = of_weight * inverse_std * factor, total * factor
    return apply(CHANNEL_AFFINE, x, mean, slope, shift, grad, scale), of_weight, total


def _statistics(x: Tensor, axes: Shape, eps: float, keepdim: bool) -> Results:
    return (
        lambda: x.mean(axes, keepdim),
        lambda: (x.var(axes, correction=0, keepdim=keepdim) + eps).rsqrt(),
    )


@lowers(aten.native_layer_norm.default)
def layer_norm(
    x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Results:
    weight, bias = _affine(x, shape, weight, bias)
    y = normalization.layer_norm(x, weight, bias, eps)
    return y, *_statistics(x, tuple(range(-len(shape), 0)), eps, keepdim=True)


@lowers(stand_ins.layer_norm_backward)
def layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Shape, weight: Tensor | None, eps: float, needs: Sequence[bool]
) -> list[Tensor]:
    weight = _or_filled(weight, 1, x, shape)
    return apply_multi(normalization.LAYER_NORM_GRAD, grad, x, weight, eps=float(eps))


@lowers(aten.native_group_norm.default)
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Results:
    weight, bias = _affine(x, (channels,), weight, bias)
    y = normalization.group_norm(x, weight, bias, groups, eps)
    grouped = x.reshape(batch, groups, channels // groups, *x.shape[2:])
    return y, *_statistics(grouped, tuple(range(2, grouped.ndim)), eps, keepdim=False)


@lowers(stand_ins.group_norm_backward)
def group_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, groups: int, eps: float, needs: Sequence[bool]
) -> list[Tensor]:
    weight = _or_filled(weight, 1, x, x.shape[1:2])
    op = normalization.GROUP_NORM_GRAD
    return apply_multi(op, grad, x, weight, groups=groups, eps=float(eps))


@lowers(aten._weight_norm_interface.default)
def weight_norm(direction: Tensor, length: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    norm = direction.norm(2, others, keepdim=True) if others else direction.abs()
    return direction * (length / norm), norm


@lowers(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, norm: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    of_length = (grad * direction).sum_to_size(norm.shape) / norm
    return (grad - direction * (of_length / norm)) * (length / norm), of_length
