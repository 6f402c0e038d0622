"""Softmax, layer norm and group norm, and their gradients."""

from __future__ import annotations

from functools import partial
from math import prod

from wingrad.backends.cpu.kernels import native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import Order, View, channels_last, order_of
from wingrad.ops.activations import LOG_SOFTMAX, LOG_SOFTMAX_GRAD, SOFTMAX, SOFTMAX_GRAD
from wingrad.ops.normalization import GROUP_NORM, GROUP_NORM_GRAD, LAYER_NORM, LAYER_NORM_GRAD


def _along_axis(
    kernel: str, logarithm: bool, launches: Launches, *operands: View, axis: int
) -> View:
    x = operands[0]
    others = [other for other in range(x.ndim) if other != axis]
    y, count = launches.result((*others, axis), over=x), prod(x.shape[other] for other in others)
    rows = [launches.rows(v.permuted(*others, axis), count, x.shape[axis]) for v in (*operands, y)]
    launches.add(kernel, rows, logarithm)
    return y


native(SOFTMAX)(partial(_along_axis, "softmax", False))
native(LOG_SOFTMAX)(partial(_along_axis, "softmax", True))
native(SOFTMAX_GRAD)(partial(_along_axis, "softmax_gradient", False))
native(LOG_SOFTMAX_GRAD)(partial(_along_axis, "softmax_gradient", True))


def _rows(launches: Launches, weight: View, *views: View) -> list[View]:
    shape, first = views[0].shape, views[0].ndim - weight.ndim
    return [launches.rows(view, prod(shape[:first]), prod(shape[first:])) for view in views]


@native(LAYER_NORM)
def _layer_norm(launches: Launches, x: View, weight: View, bias: View, *, eps: float) -> View:
    source, target = _rows(launches, weight, x, y := launches.result(over=x))
    launches.add("layer_norm", source, launches.dense(weight), launches.dense(bias), eps, target)
    return y


@native(LAYER_NORM_GRAD)
def _layer_norm_grad(
    launches: Launches, grad: View, x: View, weight: View, *, eps: float
) -> list[View]:
    of_x, *sums = launches.result(over=grad), launches.result(index=1), launches.result(index=2)
    *sources, target = _rows(launches, weight, x, grad, of_x)
    launches.add("layer_norm_gradient", sources, launches.dense(weight), eps, target, sums)
    return [of_x, *sums]


def _order_for_groups(x: View) -> Order | None:
    """Channels-last if `x` is, and else None for row-major."""
    order = channels_last(x.ndim)
    lies_so = x.shape[1] != 1 and order_of(x) == order
    return order if lies_so or prod(x.shape[2:]) == 1 else None


def _samples(launches: Launches, view: View, order: Order | None) -> View:
    """As (batch, channels, positions), adjacent along the innermost axis of `order`."""
    shape = *view.shape[:2], prod(view.shape[2:])
    merged = view.reshaped(shape)
    if merged is None or not merged.is_adjacent_along(1 if order else 2):
        merged = launches.reshape(launches.dense(view, order), *shape)
    return merged


@native(GROUP_NORM)
def _group_norm(
    launches: Launches, x: View, weight: View, bias: View, *, groups: int, eps: float
) -> View:
    order = _order_for_groups(x)
    y = launches.result(order, over=x, may_have_gaps=order is not None)
    source, target = (_samples(launches, view, order) for view in (x, y))
    affine = launches.dense(weight), launches.dense(bias)
    launches.add("group_norm", source, order is not None, groups, eps, affine, target)
    return y


@native(GROUP_NORM_GRAD)
def _group_norm_grad(
    launches: Launches, grad: View, x: View, weight: View, *, groups: int, eps: float
) -> list[View]:
    order = _order_for_groups(x)
    of_x = launches.result(order, over=grad)
    sums = [launches.result(index=index) for index in (1, 2)]
    source, gradient, target = (_samples(launches, view, order) for view in (x, grad, of_x))
    layout = source, order is not None, groups, eps
    launches.add("group_norm_gradient", layout, gradient, launches.dense(weight), target, sums)
    return [of_x, *sums]
