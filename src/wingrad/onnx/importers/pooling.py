"""Maximum, average and Lp pooling, and the inverse of the first."""

from __future__ import annotations

from math import prod

from wingrad.core.dim import differ, equal
from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.numbers import sizes
from wingrad.onnx.registry import importer, unsupported
from wingrad.onnx.tensors import require_size
from wingrad.onnx.windows import sliding_window, spatial_size
from wingrad.ops import windows
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.pooling import AVG_POOL, MAX_POOL, MAX_POOL_INDICES
from wingrad.ops.windows import Window, without_overhang


def _window(
    x: Tensor,
    kernel: Shape,
    strides: Shape | None = None,
    dilations: Shape | None = None,
    pads: Shape | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    window = sliding_window(spatial_size(x), kernel, strides, dilations, pads, auto_pad, ceil_mode)
    require_size(windows.output_shape(window, x.shape), x.dtype)
    return window


@importer("MaxPool")
def max_pool(
    x: Tensor,
    *,
    outputs: int,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape | None = None,
    pads: Shape | None = None,
    storage_order: int = 0,
    strides: Shape | None = None,
) -> tuple[Tensor, ...]:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    maxima = apply(MAX_POOL, x, window=window)
    if outputs == 1:
        return (maxima,)
    indices, size = apply(MAX_POOL_INDICES, x, window=window), x.shape[2:]
    if storage_order:
        indices = _column_major(indices, size)
    # Wingrad counts within each image plane, ONNX through the whole tensor.
    with graph_of(x):
        planes = arange(prod(x.shape[:2]), device=x.device)
    return maxima, indices + planes.reshape(*x.shape[:2], *[1] * len(size)) * prod(size)


def _column_major(indices: Tensor, size: Shape) -> Tensor:
    result = indices % size[-1]
    for axis in reversed(range(len(size) - 1)):
        indices = indices // size[axis + 1]
        result = result * size[axis] + indices % size[axis]
    return result


@importer("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Shape | None = None,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if count_include_pad and max(window.dilation) > 1 and _overhangs(window, x.shape):
        # ONNX's reference counts the overhang and ONNX Runtime does not. Without dilation,
        # PyTorch, where such models come from, settles it.
        raise ArgumentError(
            "runtimes disagree on the divisor of a dilated window that ceil_mode takes past the "
            "padding; set count_include_pad=0, or use pads in place of ceil_mode"
        )
    return apply(AVG_POOL, x, window=window, count_include_pad=bool(count_include_pad))


def _overhangs(window: Window, shape: Shape) -> bool:
    within = window._replace(ceil_mode=False)
    return any(
        not equal(windows.output_size(window, axis, size), windows.output_size(within, axis, size))
        for axis, size in enumerate(shape[2:])
    )


@importer("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape | None = None,
    p: int = 2,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    if p < 1:
        unsupported("p", p)
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    # Once the padding holds every window and counts, all the means share one divisor.
    window = without_overhang(window, x.shape)
    means = apply(AVG_POOL, x.abs() ** p, window=window, count_include_pad=True)
    return (means * prod(kernel_shape)) ** (1 / p)


@importer("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return apply(AVG_POOL, x, window=_window(x, x.shape[2:]), count_include_pad=True)


@importer("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return apply(MAX_POOL, x, window=_window(x, x.shape[2:]))


@importer("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lp_pool(x, kernel_shape=x.shape[2:], p=p)


@importer("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Shape,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    window = sliding_window(spatial_size(x), kernel_shape, strides, None, pads)
    axes = zip(x.shape[2:], window.stride, window.kernel, window.padding, strict=True)
    shape = (*x.shape[:2], *((n - 1) * s + k - sum(pair) for n, s, k, pair in axes))
    if output_shape is not None:
        shape = sizes(output_shape)
    if indices.ndim != x.ndim or any(map(differ, indices.shape, x.shape)) or len(shape) != x.ndim:
        raise ShapeError(f"the indices {indices.shape} and the result {shape} do not fit {x._spec}")
    require_size(shape, x.dtype)
    return x.new_zeros(shape).flatten().scatter(0, indices.flatten(), x.flatten()).reshape(shape)
