"""The three convolution ops, in 1-D and 2-D, as correlations."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import gcd
from typing import NamedTuple

from wingrad.backends.cpu.arrays import (
    are_native,
    empty_channels_last,
    flat,
    images,
    planar,
    planar_pair,
)
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Window
from wingrad.backends.cpu.weight_cache import packed_weights
from wingrad.core.op import Array, Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.ops.convolution import (
    CONV,
    CONV_TRANSPOSE,
    CONV_WEIGHT_GRAD,
    Geometry,
    Padding,
    current_conv_algorithm,
)


def _window(geometry: Geometry, kernel: Shape) -> Window:
    return Window.of(kernel, geometry.stride, geometry.padding, geometry.dilation)


def _correlation(x: Shape, weight: Shape, geometry: Geometry, *, is_forward: bool) -> Correlation:
    size = planar_pair(geometry.output_size(x[2:], weight[2:]), 1)
    return Correlation(
        x[1],
        (x[0], weight[0], *size),
        _window(geometry, weight[2:]),
        geometry.groups,
        geometry.algorithm,
        transforms_weights=not is_forward,
    )


def algorithm_for(
    x: Shape, weight: Shape, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> str:
    """The name of the algorithm that a float32 convolution of these shapes gets."""
    geometry = Geometry(stride, padding, dilation, groups, current_conv_algorithm())
    return _correlation(x, weight, geometry, is_forward=True).algorithm


@CONV.kernel("cpu")
def _conv(x: Spec, weight: Spec, *_: Spec, geometry: Geometry) -> Kernel | None:
    if not are_native(x) or x.ndim > 4:
        return None
    correlation = _correlation(x.shape, weight.shape, geometry, is_forward=True)
    shape = (x.shape[0], weight.shape[0], *geometry.output_size(x.shape[2:], weight.shape[2:]))

    def kernel(x: Array, weight: Array, bias: Array | None = None) -> Array:
        y = empty_channels_last(shape)
        packed = packed_weights(weight, correlation.form, correlation.pack)
        correlation.run(
            x, weight, packed, planar(y), Epilogue(None if bias is None else flat(bias))
        )
        return y

    return kernel


@CONV_WEIGHT_GRAD.kernel("cpu")
def _weight_grad(x: Spec, y: Spec, *, geometry: Geometry, kernel: Shape) -> Kernel | None:
    if not are_native(x, y) or x.ndim > 4:
        return None
    shape = (y.shape[1], x.shape[1] // geometry.groups, *kernel)
    correlation = _correlation(x.shape, shape, geometry, is_forward=False)
    return lambda x, y: correlation.weight_gradient(x, y).reshape(shape)


class _Phase(NamedTuple):
    """Every stride-th output of a transposed convolution along one axis.

    These outputs all meet the same few taps, in reverse, and so are a correlation of stride 1.
    No multiplication is spent on the zeros between the inputs.
    """

    outputs: slice
    size: int
    taps: slice
    kernel: int  # 0 where no tap reaches these outputs
    padding: int
    dilation: int


def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> Iterator[_Phase]:
    common = gcd(stride, dilation)
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + padding - tap * dilation) % stride == 0]
        last = max(taps, default=0)
        yield _Phase(
            outputs=slice(first, None, stride),
            size=len(range(first, size, stride)),
            taps=slice(last, None, -stride // common),
            kernel=len(taps),
            padding=(last * dilation - first - padding) // stride,
            dilation=dilation // common,
        )


def _swap_channels(weight: Array, groups: int) -> Array:
    """The planar weight with the roles of input and output channels exchanged in each group."""
    weight = planar(weight)
    by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return by_group.reshape(-1, *by_group.shape[2:])


@CONV_TRANSPOSE.kernel("cpu")
def _transpose(y: Spec, weight: Spec, *_: Spec, geometry: Geometry, size: Shape) -> Kernel | None:
    shape = (y.shape[0], weight.shape[1] * geometry.groups, *size)
    if not are_native(y, y.with_shape(shape)) or y.ndim > 4:
        return None
    parts = []
    axes = map(_phases, planar_pair(size, 1), *_window(geometry, weight.shape[2:]))
    for phases in product(*axes):
        outputs, sizes, taps, kernel, padding, dilation = zip(*phases, strict=True)
        correlation = None
        if 0 not in kernel:
            correlation = Correlation(
                y.shape[1],
                (*shape[:2], *sizes),
                Window(kernel, (1, 1), padding, dilation),
                geometry.groups,
                geometry.algorithm,
                transforms_weights=True,
            )
        parts.append(((..., *outputs), (..., *taps), correlation))

    def run(y: Array, weight: Array, bias: Array | None = None) -> Array:
        result = empty_channels_last(shape)
        y, swapped = images(y), _swap_channels(weight, geometry.groups)
        if 4 not in swapped.strides[:2]:
            swapped = images(swapped)
        epilogue = Epilogue(None if bias is None else flat(bias))
        for outputs, taps, correlation in parts:
            target, part = planar(result)[outputs], swapped[taps]
            if correlation:
                correlation.run(y, part, correlation.pack(part), target, epilogue)
            else:
                target[...] = 0 if bias is None else bias[:, None, None]
        return result

    return run
