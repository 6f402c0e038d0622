"""Max and average pooling in 1-D and 2-D, and their gradients."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wingrad.backends.cpu import _native, correlation
from wingrad.backends.cpu.arrays import are_native, empty_channels_last, images, planar
from wingrad.core.op import Array, Kernel, Writer
from wingrad.core.spec import Shape, Spec
from wingrad.ops.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD
from wingrad.ops.windows import Window, average_divisors, output_shape


def _pooling(
    function: Callable[..., None], x: Spec, result: Shape, window: Window, *divisors: Array
) -> Kernel | None:
    if not are_native(x, x.with_shape(result)) or window.rank > 2 or x.ndim != window.rank + 2:
        return None
    planar_window = correlation.Window.of(
        window.kernel, window.stride, window.padding, window.dilation
    )

    def write(y: Array, *arrays: Array) -> None:
        function(*map(images, arrays), planar(y), planar_window, *divisors)

    return Writer(empty_channels_last, result, write)


def _divisors(window: Window, shape: Shape, count_include_pad: bool) -> list[Array]:
    sizes = enumerate(shape[-window.rank :])
    counts = [average_divisors(window, axis, size, count_include_pad) for axis, size in sizes]
    return [np.array(count, np.float32) for count in ([1], *counts)[-2:]]


@MAX_POOL.kernel("cpu")
def _max_pool(x: Spec, *, window: Window) -> Kernel | None:
    return _pooling(_native.max_pool, x, output_shape(window, x.shape), window)


@MAX_POOL_GRAD.kernel("cpu")
def _max_pool_grad(grad: Spec, x: Spec, *, window: Window) -> Kernel | None:
    return _pooling(_native.max_pool_gradient, grad, x.shape, window)


@AVG_POOL.kernel("cpu")
def _avg_pool(x: Spec, *, window: Window, count_include_pad: bool) -> Kernel | None:
    divisors = _divisors(window, x.shape, count_include_pad)
    return _pooling(_native.average_pool, x, output_shape(window, x.shape), window, *divisors)


@AVG_POOL_GRAD.kernel("cpu")
def _avg_pool_grad(
    grad: Spec, *, input_shape: Shape, window: Window, count_include_pad: bool
) -> Kernel | None:
    divisors = _divisors(window, input_shape, count_include_pad)
    return _pooling(_native.average_pool_gradient, grad, input_shape, window, *divisors)
