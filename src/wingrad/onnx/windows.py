"""The attributes that convolutions and pools share: strides, dilations, pads and auto_pad."""

from __future__ import annotations

import numpy as np

from wingrad.core.dim import deferred
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.registry import unsupported
from wingrad.ops.sizes import below
from wingrad.ops.windows import Window


def spatial_size(x: Tensor) -> Shape:
    if x.ndim < 3:
        raise ShapeError(f"the input must be (batch, channels, ...), not {x._spec}")
    return x.shape[2:]


def listed(name: str, values: Shape | None, count: int, least: int) -> Shape:
    """An attribute of `count` integers, whose default is also the least that they may be."""
    values = values or (least,) * count
    if len(values) != count or any(below(value, least) for value in values):
        raise ArgumentError(f"{name} must be {count} numbers of at least {least}, not {values}")
    return values


def reaches(window: Window) -> Shape:
    """How many input positions the dilated kernel spans along each axis."""
    return tuple(d * (k - 1) + 1 for k, d in zip(window.kernel, window.dilation, strict=True))


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """The padding before and after. Only SAME_UPPER puts an odd one out at the end."""
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


def sliding_window(
    size: Shape,
    kernel: Shape,
    strides: Shape | None,
    dilations: Shape | None,
    pads: Shape | None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """The window that a node's attributes describe, over an input of the spatial `size`."""
    rank = len(size)
    if len(kernel) != rank:
        raise ShapeError(f"the kernel {kernel} must have as many axes as the image {size}")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        unsupported("auto_pad", auto_pad)
    pads = listed("pads", pads if auto_pad in ("", "NOTSET") else None, 2 * rank, 0)
    window = Window(
        listed("kernel_shape", kernel, rank, 1),
        listed("strides", strides, rank, 1),
        tuple(zip(pads[:rank], pads[rank:], strict=True)),
        listed("dilations", dilations, rank, 1),
        bool(ceil_mode),
    )
    if not auto_pad.startswith("SAME"):
        return window
    # The last of ceil(n / stride) windows starts (n - 1) % stride before the last input.
    axes = zip(size, window.stride, reaches(window), strict=True)
    totals = (deferred(max, reach - 1 - (n - 1) % stride, 0) for n, stride, reach in axes)
    padding = tuple(halves(total, auto_pad) for total in totals)
    return window._replace(padding=padding, ceil_mode=False)


def tap_positions(window: Window, result_size: Shape) -> Array:
    """Where the kernel reads, as (axes, taps, outputs). Padding before the image is negative."""
    taps, outputs = (np.indices(s).reshape(window.rank, -1) for s in (window.kernel, result_size))
    starts = outputs.T * window.stride - [before for before, _ in window.padding]
    positions: Array = (taps.T * window.dilation)[:, None] + starts
    return positions.transpose(2, 0, 1)


def kernel_of(weight: Tensor, kernel_shape: Shape | None) -> Shape:
    if kernel_shape and kernel_shape != weight.shape[2:]:
        raise ShapeError(f"kernel_shape={kernel_shape} is not that of the weight, {weight._spec}")
    return spatial_size(weight)
