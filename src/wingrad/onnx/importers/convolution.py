"""Convolution, transposed convolution and Col2Im, with any number of spatial axes."""

from __future__ import annotations

from math import prod

from wingrad.core.dim import deferred
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn.functional.spatial import folded
from wingrad.onnx.numbers import numbers
from wingrad.onnx.registry import importer
from wingrad.onnx.tensors import require_size
from wingrad.onnx.windows import (
    halves,
    kernel_of,
    listed,
    reaches,
    sliding_window,
    spatial_size,
)
from wingrad.ops import windows
from wingrad.ops.convolution import Geometry, convolution, convolution_transpose


@importer("Conv", weights=(1, 2))
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape | None = None,
    group: int = 1,
    kernel_shape: Shape | None = None,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    size, kernel = spatial_size(x), kernel_of(weight, kernel_shape)
    _, stride, padding, dilation, _ = sliding_window(
        size, kernel, strides, dilations, pads, auto_pad
    )
    result_size = Geometry(stride, padding, dilation).output_size(size, kernel)
    require_size((x.shape[0], weight.shape[0], *result_size), x.dtype)
    return convolution(x, weight, bias, stride, padding, dilation, group)


@importer("ConvTranspose", weights=(1, 2))
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape | None = None,
    group: int = 1,
    kernel_shape: Shape | None = None,
    output_padding: Shape | None = None,
    output_shape: Shape | None = None,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    size, kernel = spatial_size(x), kernel_of(weight, kernel_shape)
    window = sliding_window(size, kernel, strides, dilations, pads, auto_pad)
    padding, extra = window.padding, listed("output_padding", output_padding, len(size), 0)
    axes = zip(size, window.stride, reaches(window), extra, strict=True)
    unpadded = [(n - 1) * stride + reach + more for n, stride, reach, more in axes]
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = tuple(n * stride for n, stride in zip(size, window.stride, strict=True))
    if output_shape:
        if len(output_shape) not in (len(size), x.ndim):  # some exporters add batch and channels
            raise ShapeError(f"output_shape={output_shape} must have {len(size)} sizes")
        totals = [n - m for n, m in zip(unpadded, output_shape[-len(size) :], strict=True)]
        padding = tuple(halves(deferred(max, total, 0), auto_pad) for total in totals)
        # An output that is larger than the kernel reaches grows at its end.
        extra = tuple(e + deferred(max, -total, 0) for e, total in zip(extra, totals, strict=True))
    require_size((x.shape[0], weight.shape[1] * group, *unpadded), x.dtype)
    return convolution_transpose(
        x, weight, bias, window.stride, padding, extra, window.dilation, group
    )


@importer("Col2Im")
def columns_to_image(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Shape | None = None,
    pads: Shape | None = None,
    strides: Shape | None = None,
) -> Tensor:
    size, kernel = numbers(image_shape), numbers(block_shape)
    window = sliding_window(size, kernel, strides, dilations, pads)
    if columns.ndim != 3:
        raise ShapeError(f"{columns._spec} does not hold a batch of blocks of {kernel}")
    windows.output_shape(window, size)  # raises for a kernel that is empty or does not fit
    require_size((columns.shape[0], columns.shape[1] // prod(kernel), *size), columns.dtype)
    return folded(columns, size, window)
