"""Max and average pooling in 1-D and 2-D, and their gradients."""

from __future__ import annotations

from typing import Any

from wingrad.backends.cpu import correlation
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.core.spec import Shape, Spec
from wingrad.ops.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD
from wingrad.ops.windows import Window


def _are_images(x: Spec, *others: Spec, window: Window, **_: Any) -> bool:
    return are_floats(x) and window.rank <= 2 and x.ndim == window.rank + 2


def _pool(launches: Launches, kernel: str, x: View, window: Window, *more: Any) -> View:
    y = launches.result(channels_last(x.ndim), may_have_gaps=True)
    planar = correlation.Window.of(window.kernel, window.stride, window.padding, window.dilation)
    launches.add(kernel, launches.images(x), y.planar(), planar, more)
    return y


def _counted(window: Window, shape: Shape, count_include_pad: bool) -> list[tuple[int, int]]:
    """The positions along each axis that an average divides by."""
    pairs = zip(shape[2:], window.padding, strict=True)
    ranges = [(-a, size + b) if count_include_pad else (0, size) for size, (a, b) in pairs]
    return [(0, 1), *ranges][-2:]


@native(MAX_POOL, accepts=_are_images)
def _max_pool(launches: Launches, x: View, *, window: Window) -> View:
    return _pool(launches, "max_pool", x, window)


@native(MAX_POOL_GRAD, accepts=_are_images)
def _max_pool_grad(launches: Launches, grad: View, x: View, *, window: Window) -> View:
    return _pool(launches, "max_pool_gradient", grad, window, launches.images(x))


@native(AVG_POOL, accepts=_are_images)
def _avg_pool(launches: Launches, x: View, *, window: Window, count_include_pad: bool) -> View:
    return _pool(launches, "average_pool", x, window, _counted(window, x.shape, count_include_pad))


@native(AVG_POOL_GRAD, accepts=_are_images)
def _avg_pool_grad(
    launches: Launches, grad: View, *, input_shape: Shape, window: Window, count_include_pad: bool
) -> View:
    counted = _counted(window, input_shape, count_include_pad)
    return _pool(launches, "average_pool_gradient", grad, window, counted)
