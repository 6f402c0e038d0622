"""Pooling. See kernels/pooling.cu."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.arrays import GpuArray, upload
from wingrad.backends.cuda.folds import Fold
from wingrad.backends.cuda.gpu import Argument, gpu_at
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops import images as structs
from wingrad.backends.cuda.ops.images import images
from wingrad.backends.cuda.ops.reductions import reduced
from wingrad.backends.cuda.ops.registry import implements
from wingrad.backends.cuda.sources import from_file
from wingrad.core.op import Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.ops import pooling as ops
from wingrad.ops.windows import Window, output_shape

_MEAN = Fold("double", "0", "x", finish="y = total / count;")


def _words(window: Window) -> structs.Words:
    return structs.window(window.kernel, window.stride, window.padding, window.dilation)


def _launch(name: str, x: GpuArray, result: GpuArray, *arguments: Argument) -> GpuArray:
    """With a thread for each element of `result`."""
    source = from_file("pooling.cu", Number=x.type)
    x.gpu.launch(source, name, result.size, images(x), *arguments, images(result))
    return result


def _pooled(x: GpuArray, window: Window, dtype: object = None) -> GpuArray:
    return x.new(layouts.channels_last(output_shape(window, x.shape)), dtype)


@implements(ops.MAX_POOL)
def _maxima(x: GpuArray, *, window: Window) -> GpuArray:
    return _launch("maxima", x, _pooled(x, window), _words(window))


@implements(ops.MAX_POOL_INDICES)
def _places(x: GpuArray, *, window: Window) -> GpuArray:
    return _launch("places_of_maxima", x, _pooled(x, window, np.int64), _words(window))


@implements(ops.MAX_POOL_GRAD)
def _maxima_gradient(grad: GpuArray, x: GpuArray, *, window: Window) -> GpuArray:
    places, result = _places(x, window=window), x.new(layouts.channels_last(x.shape))
    return _launch("maxima_gradient", grad, result, images(places), _words(window))


@implements(ops.ADAPTIVE_MAX_INDICES)
def _adaptive_places(x: GpuArray, *, size: Shape) -> GpuArray:
    return _launch("adaptive_maxima", x, x.new(layouts.channels_last(x.shape[:2] + size), np.int64))


def _averaging(
    name: str, given: Spec, result: Shape, whole: Shape, window: Window, count_include_pad: bool
) -> Kernel:
    counts = ops.divisors(window, whole, count_include_pad).astype(np.float64).ravel()
    divisors, words = upload(counts, gpu_at(given.device)), _words(window)

    def kernel(x: GpuArray) -> GpuArray:
        x.gpu.keep_for_replay(divisors)
        return _launch(name, x, x.new(layouts.channels_last(result)), words, divisors.address)

    return kernel


def _global_average(x: GpuArray) -> GpuArray:
    axes = tuple(range(2, x.ndim))
    y = reduced(x, axes)
    _MEAN(axes, x=x, y=Out(y), count=prod(x.shape[2:]))
    return y


@ops.AVG_POOL.kernel("cuda")
def _averages(x: Spec, *, window: Window, count_include_pad: bool) -> Kernel:
    if window.kernel == x.shape[2:] and not any(map(any, window.padding)):
        return _global_average  # its few outputs need several threads each
    result = output_shape(window, x.shape)
    return _averaging("averages", x, result, x.shape, window, count_include_pad)


@ops.AVG_POOL_GRAD.kernel("cuda")
def _averages_gradient(
    grad: Spec, *, input_shape: Shape, window: Window, count_include_pad: bool
) -> Kernel:
    name = "averages_gradient"
    return _averaging(name, grad, input_shape, input_shape, window, count_include_pad)
