"""Normalisations that are spelt out.

A norm is recognised with a weight of ones and a bias of zeros. The rows of `affine.py` then move
into these whatever multiplies it or is added to it.
"""

from __future__ import annotations

from math import prod

from wingrad.core.dim import known
from wingrad.core.op import Op
from wingrad.graph.ir import Value, made_by
from wingrad.graph.passes.patterns import (
    ANYTHING,
    Match,
    Pattern,
    Row,
    is_near,
    number,
    number_of,
    op,
    product,
    var,
)
from wingrad.graph.passes.rewrites.shapes import inverse
from wingrad.ops.activations import RELU
from wingrad.ops.elementwise import ADD, DIV, MUL, POW
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.normalization import GROUP_NORM, LAYER_NORM, RMS_NORM
from wingrad.ops.reductions import SUM
from wingrad.ops.unary import NEG, RSQRT, SQRT

x, weight, bias = var("x"), var("weight"), var("bias")


def _divides_by_count(value: Value) -> bool:
    total, other = sorted(value.node.inputs, key=lambda each: not made_by(each, SUM))
    if not (summing := made_by(total, SUM)):
        return False
    count = prod(summing.inputs[0].spec.shape[axis] for axis in summing.attrs["axes"])
    if made_by(value, DIV):
        return bool(number_of(other) == count)
    return known(count) and count > 0 and is_near(number_of(other), 1 / count, value)


def _mean(terms: Pattern) -> Pattern:
    total = op(SUM, terms, axes=var("axes"), keepdims=True)
    return op((DIV, MUL), total, ANYTHING).where(_divides_by_count)


def _inverse_root(square: Pattern) -> Pattern:
    return op(RSQRT, square + number("eps")) | op(POW, square + number("eps"), -0.5)


def _over_root(value: Pattern, square: Pattern) -> Pattern:
    factor = _inverse_root(square)
    return (
        value / op(SQRT, square + number("eps")) | factor * value | product(factor, value, weight)
    )


_CENTRED = x - _mean(x)
# Keras and Flax subtract the square of a mean, and clip what rounding leaves below zero.
_VARIANCE = (
    _mean(_CENTRED * _CENTRED)
    | op(RELU, _mean(_CENTRED * _CENTRED) - _mean(_CENTRED) * _mean(_CENTRED))
    | op(RELU, _mean(x * x) - _mean(x) * _mean(x))
)
# TensorFlow's form: x * scale + (bias - mean * scale).
_SCALE = (_inverse_root(_VARIANCE) * weight | _inverse_root(_VARIANCE)).named("scale")
_NEGATIVE_OFFSET = op(NEG, _mean(x)) * _SCALE
_OFFSET = bias - _mean(x) * _SCALE | _NEGATIVE_OFFSET + bias | _NEGATIVE_OFFSET


def _along_last_axes(match: Match, norm: Op) -> Value:
    """A layer or RMS norm, with the axes that it is over moved to the end."""
    shape, axes = match.x.spec.shape, match.axes
    order = (*(axis for axis in range(len(shape)) if axis not in axes), *axes)
    sizes = tuple(shape[axis] for axis in axes)
    plain = [match.filled(sizes, each) for each in (1.0, 0.0)[: 2 if norm is LAYER_NORM else 1]]
    y = match.replace(norm, match.apply(PERMUTE, match.x, axes=order), *plain, eps=match.eps)
    return match.apply(PERMUTE, y, axes=inverse(order))


def _by_groups(match: Match, axis: int) -> Value:
    """A group norm with the groups along `axis`. Keras has each group's channels after that."""
    ndim = match.x.spec.ndim
    channels = (axis, axis + 1) if 1 < axis == ndim - 2 else (axis,)
    order = (0, *channels, *(each for each in range(1, ndim) if each not in channels))
    grouped = match.apply(PERMUTE, match.x, axes=order)
    shape, first = grouped.spec.shape, 1 + len(channels)
    image = match.reshaped(grouped, (shape[0], prod(shape[1:first]), *shape[first:]))
    plain = [match.filled(image.spec.shape[1:2], each) for each in (1.0, 0.0)]
    y = match.replace(GROUP_NORM, image, *plain, groups=shape[1], eps=match.eps)
    return match.apply(PERMUTE, match.reshaped(y, shape), axes=inverse(order))


def _is_plain(match: Match) -> bool:
    """In float16 the squares of the parts may overflow, and those of the whole would not."""
    spec = match.x.spec
    return bool(match.axes) and spec.dtype.itemsize > 2 and 0 not in spec.shape


def _finished(match: Match, y: Value) -> Value:
    for name, step in (("weight", MUL), ("bias", ADD)):
        if (operand := match.get(name)) is not None:
            y = match.apply(step, y, operand)
    return y


def _standardisation(match: Match) -> Value | None:
    if not _is_plain(match):
        return None
    shape, axes = match.x.spec.shape, match.axes
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if len(kept) == 2 and kept[0] == 0 and len(axes) > 1 and known(shape[kept[1]]):
        return _finished(match, _by_groups(match, kept[1]))
    return _finished(match, _along_last_axes(match, LAYER_NORM))


def _rms_norm(match: Match) -> Value | None:
    return _finished(match, _along_last_axes(match, RMS_NORM)) if _is_plain(match) else None


def _group_norm_of_image(match: Match) -> Value | None:
    """PyTorch exports a group norm as an instance norm of the shape (N, groups, -1)."""
    norm, shape = match.norm.node, match.spec.shape
    groups, grouped = norm.attrs["groups"], norm.output.spec.shape
    if len(shape) < 3 or grouped[:2] != (shape[0], groups) or not known(shape[1]):
        return None
    if shape[1] % groups or match.x.spec.shape != shape:
        return None

    def for_each_channel(vector: Value) -> Value:
        if (uniform := number_of(vector)) is not None:
            return match.filled(shape[1:2], uniform)
        column = match.reshaped(vector, (groups, 1))
        copies = match.apply(EXPAND, column, shape=(groups, shape[1] // groups))
        return match.reshaped(copies, shape[1:2])

    return match.remake(norm, match.x, *map(for_each_channel, norm.inputs[1:]))


ROWS = [
    Row(_over_root(_CENTRED, _VARIANCE), _standardisation),
    Row(x * _SCALE + _OFFSET, _standardisation),
    Row(_over_root(x, _mean(x * x)), _rms_norm),
    Row(
        op(RESHAPE, op(GROUP_NORM, op(RESHAPE, x), weight, bias).named("norm")),
        _group_norm_of_image,
    ),
]
