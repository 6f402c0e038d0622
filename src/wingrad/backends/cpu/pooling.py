"""Max and average pooling and their gradients. A volume is pooled slice by slice, then in depth."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.volumes import Depth, as_columns, as_slices
from wingrad.backends.cpu.window import Window as PlanarWindow
from wingrad.core.dtype import DType, float32
from wingrad.core.spec import Shape, Spec
from wingrad.ops.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD
from wingrad.ops.quantization import BYTES, QUANTIZED_AVG_POOL
from wingrad.ops.windows import Window, output_shape


def _are_images(x: Spec, *others: Spec, window: Window, **_: Any) -> bool:
    return are_floats(x) and window.rank <= 3 and x.ndim == window.rank + 2


def _can_max_pool(x: Spec, *, window: Window) -> bool:
    return _are_images(x.with_dtype(float32) if x.dtype in BYTES else x, window=window)


def _can_average_levels(x: Spec, *settings: Spec, window: Window, **_: Any) -> bool:
    """The settings are a scale and a zero point, and perhaps those of the result."""
    are_bytes = all(each.dtype in BYTES for each in (x, *settings[1::2]))
    is_simple = are_floats(*settings[::2]) and not any(each.shape for each in settings)
    return are_bytes and is_simple and window.rank <= 2 and x.ndim == window.rank + 2


class _Stage(NamedTuple):
    """Pooling in 2-D. `counted` has the positions along each axis that an average divides by."""

    as_images: Callable[[Launches, View], View]
    window: PlanarWindow
    counted: list[tuple[int, int]]

    def add(self, launches: Launches, kernel: str, source: View, target: View, *more: Any) -> View:
        images = [self.as_images(launches, each) for each in (launches.images(source), target)]
        launches.add(kernel, images, self.window, more)
        return target


def _stages(window: Window, shape: Shape, count_include_pad: bool = False) -> list[_Stage]:
    pairs = zip(shape[2:], window.padding, strict=True)
    counted = [(-a, size + b) if count_include_pad else (0, size) for size, (a, b) in pairs]
    stages = [_Stage(as_slices, PlanarWindow.of(*window[:4]), [(0, 1), *counted][-2:])]
    if depth := Depth.of(*window[:4]):
        column = PlanarWindow(*zip(depth, (1, 1, 0, 1), strict=True))
        everywhere = 0, prod(output_shape(window, shape)[3:])
        if depth[:3] != (1, 1, 0) or window.padding[0][1]:
            stages.append(_Stage(as_columns, column, [counted[0], everywhere]))
    return stages


def _result(launches: Launches) -> View:
    return launches.result(channels_last(launches.site.specs[0].ndim), may_have_gaps=True)


def _halfway(launches: Launches, whole: Shape, pooled: Shape, dtype: DType = float32) -> View:
    """Room for a volume of which only the slices are pooled."""
    return launches.empty((*whole[:3], *pooled[3:]), channels_last(5), dtype)


@native(MAX_POOL, accepts=_can_max_pool)
def _max_pool(launches: Launches, x: View, *, window: Window) -> View:
    y, stages = _result(launches), _stages(window, x.shape)
    kernel = "max_pool" if x.dtype is float32 else "max_pool_levels"
    if stages[1:]:
        x = stages[0].add(launches, kernel, x, _halfway(launches, x.shape, y.shape, x.dtype))
    return stages[-1].add(launches, kernel, x, y)


@native(MAX_POOL_GRAD, accepts=_are_images)
def _max_pool_grad(launches: Launches, grad: View, x: View, *, window: Window) -> View:
    x, (planes, *in_depth) = launches.images(x), _stages(window, x.shape)
    for stage in in_depth:
        maxima, spread = (_halfway(launches, x.shape, grad.shape) for _ in range(2))
        planes.add(launches, "max_pool", x, maxima)
        grad = stage.add(launches, "max_pool_gradient", grad, spread, as_columns(launches, maxima))
    x_grad = _result(launches)
    return planes.add(launches, "max_pool_gradient", grad, x_grad, as_slices(launches, x))


@native(AVG_POOL, accepts=_are_images)
def _avg_pool(launches: Launches, x: View, *, window: Window, count_include_pad: bool) -> View:
    y, (*earlier, last) = _result(launches), _stages(window, x.shape, count_include_pad)
    for stage in earlier:
        means = _halfway(launches, x.shape, y.shape)
        x = stage.add(launches, "average_pool", x, means, stage.counted)
    return last.add(launches, "average_pool", x, y, last.counted)


@native(QUANTIZED_AVG_POOL, accepts=_can_average_levels)
def _average_levels(
    launches: Launches, x: View, *settings: View, window: Window, count_include_pad: bool
) -> View:
    (stage,) = _stages(window, x.shape, count_include_pad)
    return stage.add(launches, "average_pool_levels", x, _result(launches), stage.counted, settings)


@native(AVG_POOL_GRAD, accepts=_are_images)
def _avg_pool_grad(
    launches: Launches, grad: View, *, input_shape: Shape, window: Window, count_include_pad: bool
) -> View:
    planes, *in_depth = _stages(window, input_shape, count_include_pad)
    for stage in in_depth:
        spread = _halfway(launches, input_shape, grad.shape)
        grad = stage.add(launches, "average_pool_gradient", grad, spread, stage.counted)
    return planes.add(launches, "average_pool_gradient", grad, _result(launches), planes.counted)
