"""Which calls of PyTorch's convolution functions Wingrad takes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import torch

from wingrad.core.dtype import float32
from wingrad.core.precision import current_conv_algorithm
from wingrad.core.spec import Shape, Spec
from wingrad.errors import ArgumentError, WingradError
from wingrad.interop.choice import is_faster
from wingrad.interop.convolution import Convolution, Convolve
from wingrad.interop.tensors import is_plain
from wingrad.ops.convolution import CONV, CONV_TRANSPOSE, Geometry

# The number of spatial axes, and whether the convolution is transposed.
FUNCTIONS: dict[Callable[..., Any], tuple[int, bool]] = {
    torch.conv1d: (1, False),
    torch.conv2d: (2, False),
    torch.conv_transpose1d: (1, True),
    torch.conv_transpose2d: (2, True),
}
_PARAMETERS = {
    False: ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    True: ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"),
}


def convolve(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], channels_last: bool
) -> torch.Tensor | None:
    """`function(*args, **kwargs)`, or None to leave it to PyTorch, as every wrong call is."""
    rank, transposed = FUNCTIONS[function]
    given = dict(zip(_PARAMETERS[transposed], args, strict=False), **kwargs)
    x, weight, bias = given.pop("input"), given.pop("weight"), given.pop("bias", None)
    if not all(is_plain(t) and t.numel() for t in (x, weight, bias) if t is not None):
        return None
    is_unbatched = x.ndim == rank + 1
    if is_unbatched:
        x = x.unsqueeze(0)
    if not x.ndim == weight.ndim == rank + 2:
        return None
    shapes = tuple(tuple(t.shape) for t in (x, weight, bias) if t is not None)
    try:
        geometry, output_padding, size = _check(shapes, transposed, **given)
    except WingradError:
        return None
    # PyTorch has no channels-last form of sequences, and its layers are slow on one.
    stays = rank == 2 and (channels_last or _is_channels_last(x) or _is_channels_last(weight))
    # A transposed convolution is the gradient of one that starts from its result.
    source = (x.shape[0], weight.shape[1] * geometry.groups, *size) if transposed else shapes[0]
    is_training = torch.is_grad_enabled() and weight.requires_grad
    if not is_faster(source, shapes[1], geometry, is_training and stays):
        return None
    order = (0, 2, 3, 1) if stays else tuple(range(rank + 2))
    y = Convolve.apply(x, weight, bias, Convolution(geometry, output_padding, size, order))
    return y.squeeze(0) if is_unbatched else y


def _is_channels_last(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()


def _per_axis(value: Any, rank: int) -> Shape:
    values = (value,) if isinstance(value, int) else tuple(map(int, value))
    if len(values) not in (1, rank):
        raise ArgumentError(f"{value} does not have an entry for each axis")
    return values * (rank // len(values))


def _check(
    shapes: tuple[Shape, ...],
    transposed: bool,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> tuple[Geometry, Shape | None, Shape]:
    """The geometry, the output padding and the result's size, if Wingrad has such an op."""
    size, kernel = shapes[0][2:], shapes[1][2:]
    rank, specs = len(kernel), [Spec(shape, float32) for shape in shapes]
    stride, dilation = _per_axis(stride, rank), _per_axis(dilation, rank)
    spans = [d * (k - 1) for k, d in zip(kernel, dilation, strict=True)]
    if padding == "same":
        if prod(stride) > 1 or any(span % 2 for span in spans):
            raise ArgumentError("the padding is not the same on both sides")
        padding = [span // 2 for span in spans]
    padding = _per_axis(0 if padding == "valid" else padding, rank)
    pairs = tuple((amount, amount) for amount in padding)
    geometry = Geometry(stride, pairs, dilation, groups, current_conv_algorithm())
    if not transposed:
        CONV.infer(*specs, geometry=geometry)
        return geometry, None, geometry.output_size(size, kernel)
    extra = _per_axis(output_padding, rank)
    axes = zip(size, stride, spans, padding, extra, strict=True)
    size = tuple((n - 1) * step + span + 1 - 2 * pad + more for n, step, span, pad, more in axes)
    if min(size) < 1 or not all(0 <= more < step for more, step in zip(extra, stride, strict=True)):
        raise ArgumentError("the padding or the output padding is out of range")
    CONV_TRANSPOSE.infer(*specs, geometry=geometry, size=size)
    return geometry, extra, size
