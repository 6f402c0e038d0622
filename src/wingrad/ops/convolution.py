"""Convolution and its two gradients.

The three ops are the partial derivatives of one trilinear form, `sum(y * conv(x, w))`, so each
one's gradients are the other two. The gradient with respect to `x` is also what users know as
transposed convolution.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.dim import differ, known
from wingrad.core.dispatch import apply
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.precision import current_conv_algorithm
from wingrad.core.spec import Shape, Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.padding import pad

__all__: list[str] = []

Padding = tuple[tuple[int, int], ...]


class Geometry(NamedTuple):
    """How a kernel moves over its input. Each tuple has an entry for each spatial axis."""

    stride: Shape
    padding: Padding  # zeros (before, after)
    dilation: Shape
    groups: int = 1
    algorithm: str = "auto"
    is_summed: bool = False  # of a data gradient: it is seen only through weights' gradients

    def reach(self, kernel: Shape) -> Shape:
        """How many input positions the dilated kernel spans."""
        return tuple(d * (k - 1) + 1 for k, d in zip(kernel, self.dilation, strict=True))

    def padded(self, size: Shape) -> Shape:
        return tuple(n + sum(pads) for n, pads in zip(size, self.padding, strict=True))

    def output_size(self, size: Shape, kernel: Shape) -> Shape:
        axes = zip(self.padded(size), self.reach(kernel), self.stride, strict=True)
        return tuple((padded - reach) // stride + 1 for padded, reach, stride in axes)


def _check(x: Spec, weight: Spec, geometry: Geometry) -> None:
    rank = len(geometry.stride)
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise ShapeError(
            f"a {rank}-D convolution needs an input and a weight of {rank + 2} dimensions"
        )
    if min(*geometry.stride, *geometry.dilation, geometry.groups) < 1:
        raise ArgumentError(
            f"stride {geometry.stride}, dilation {geometry.dilation} and groups "
            f"{geometry.groups} must all be at least 1"
        )
    if any(known(amount) and amount < 0 for pads in geometry.padding for amount in pads):
        raise ArgumentError(f"padding must not be negative, but is {geometry.padding}")
    if 0 in weight.shape:
        raise ShapeError("the weight must not be empty")
    if differ(weight.shape[0] % geometry.groups, 0):
        raise ShapeError(
            f"groups={geometry.groups} must divide the weight's first size, {weight.shape[0]}"
        )


def _check_channels(x: Spec, expected: int, rule: str) -> None:
    if differ(x.shape[1], expected):
        raise ShapeError(f"the input has {x.shape[1]} channels but must have {rule} = {expected}")


def _check_bias(bias: Spec | None, x: Spec, channels: int) -> None:
    if bias is not None:
        require_float(x, bias)
        if bias.ndim != 1 or differ(bias.shape[0], channels):
            raise ShapeError(f"the bias must have one value for each of {channels} output channels")


@lru_cache(maxsize=1024)  # each pass that fuses into a convolution asks again
def _conv_spec(x: Spec, weight: Spec, bias: Spec | None = None, *, geometry: Geometry) -> Spec:
    _check(x, weight, geometry)
    require_float(x, weight)
    _check_channels(x, weight.shape[1] * geometry.groups, "weight.shape[1] * groups")
    _check_bias(bias, x, weight.shape[0])
    size = geometry.output_size(x.shape[2:], weight.shape[2:])
    if any(known(n) and n < 1 for n in size):
        raise ShapeError(
            f"the kernel spans {geometry.reach(weight.shape[2:])} and must fit in the padded "
            f"input, which is {geometry.padded(x.shape[2:])}"
        )
    return x.with_shape((x.shape[0], weight.shape[0], *size))


def _transpose_spec(
    y: Spec, weight: Spec, bias: Spec | None = None, *, geometry: Geometry, size: Shape
) -> Spec:
    _check(y, weight, geometry)
    require_float(y, weight)
    _check_channels(y, weight.shape[0], "weight.shape[0]")
    channels = weight.shape[1] * geometry.groups
    _check_bias(bias, y, channels)
    if any(known(n) and n < 0 for n in size):
        raise ShapeError(f"the padding leaves an output of size {size}; use less")
    return y.with_shape((y.shape[0], channels, *size))


def _weight_grad_spec(x: Spec, y: Spec, *, geometry: Geometry, kernel: Shape) -> Spec:
    require_float(x, y)
    return x.with_shape((y.shape[1], x.shape[1] // geometry.groups, *kernel))


# The reference kernels take one kernel tap at a time: a matrix product for each group, between
# that tap's weights and the input positions under it.


def _taps(geometry: Geometry, kernel: Shape, size: Shape) -> Iterator[tuple[Any, Any]]:
    """Each tap's index in the weight, and the index of what it meets in the padded input."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, geometry.dilation, geometry.stride, size, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes))


def _padded(x: Array, geometry: Geometry) -> Array:
    return np.pad(x, ((0, 0), (0, 0), *geometry.padding))


def _grouped(x: Array, groups: int) -> Array:
    """(batch, channels, *size) as (batch, groups, channels of a group, positions)."""
    wide = np.promote_types(x.dtype, np.float32)
    return x.reshape(len(x), groups, x.shape[1] // groups, prod(x.shape[2:])).astype(
        wide, copy=False
    )


def _by_group(tap: Array, groups: int) -> Array:
    return tap.reshape(groups, -1, tap.shape[1])


def _finish(result: Array, bias: Array | None, like: Array) -> Array:
    if bias is not None:
        result = result + bias.reshape(-1, *[1] * (result.ndim - 2))
    return result.astype(like.dtype, copy=False)


def _conv(x: Array, weight: Array, bias: Array | None = None, *, geometry: Geometry) -> Array:
    groups, padded = geometry.groups, _padded(x, geometry)
    size = geometry.output_size(x.shape[2:], weight.shape[2:])
    total: Any = sum(
        _by_group(weight[tap], groups) @ _grouped(padded[window], groups)
        for tap, window in _taps(geometry, weight.shape[2:], size)
    )
    return _finish(total.reshape(len(x), len(weight), *size), bias, x)


def _transpose(
    y: Array, weight: Array, bias: Array | None = None, *, geometry: Geometry, size: Shape
) -> Array:
    groups, grouped = geometry.groups, _grouped(y, geometry.groups)
    leading = (len(y), weight.shape[1] * groups)
    padded = np.zeros_like(grouped, shape=(*leading, *geometry.padded(size)))
    for tap, window in _taps(geometry, weight.shape[2:], y.shape[2:]):
        spread = _by_group(weight[tap], groups).swapaxes(1, 2) @ grouped
        padded[window] += spread.reshape(*leading, *y.shape[2:])
    inside = (slice(pads[0], pads[0] + n) for pads, n in zip(geometry.padding, size, strict=True))
    return _finish(padded[:, :, *inside], bias, y)


def _weight_grad(x: Array, y: Array, *, geometry: Geometry, kernel: Shape) -> Array:
    groups, padded, grouped = geometry.groups, _padded(x, geometry), _grouped(y, geometry.groups)
    result = np.empty_like(x, shape=(y.shape[1], x.shape[1] // groups, *kernel))
    for tap, window in _taps(geometry, kernel, y.shape[2:]):
        products = grouped @ _grouped(padded[window], groups).swapaxes(2, 3)
        result[tap] = products.sum(0, dtype=np.float64).reshape(result.shape[:2])
    return result


def _toward_input(y: Tensor, weight: Tensor, x: Tensor, geometry: Geometry) -> Tensor:
    return apply(CONV_TRANSPOSE, y, weight, geometry=geometry, size=x.shape[2:])


def _toward_weight(x: Tensor, y: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    return apply(CONV_WEIGHT_GRAD, x, y, geometry=geometry, kernel=weight.shape[2:])


def _toward_bias(call: Call, grad: Tensor) -> Gradients:
    return [grad.sum((0, *range(2, grad.ndim))) if needed else None for needed in call.needs[2:]]


def _conv_gradient(call: Call, grad: Tensor, *, geometry: Geometry) -> Gradients:
    x, weight = call.inputs[:2]
    return (
        _toward_input(grad, weight, x, geometry) if call.needs[0] else None,
        _toward_weight(x, grad, weight, geometry) if call.needs[1] else None,
        *_toward_bias(call, grad),
    )


def _transpose_gradient(call: Call, grad: Tensor, *, geometry: Geometry, size: Shape) -> Gradients:
    y, weight = call.inputs[:2]
    return (
        apply(CONV, grad, weight, geometry=geometry) if call.needs[0] else None,
        _toward_weight(grad, y, weight, geometry) if call.needs[1] else None,
        *_toward_bias(call, grad),
    )


def _weight_grad_gradient(
    call: Call, grad: Tensor, *, geometry: Geometry, kernel: Shape
) -> Gradients:
    x, y = call.inputs
    return (
        _toward_input(y, grad, x, geometry) if call.needs[0] else None,
        apply(CONV, x, grad, geometry=geometry) if call.needs[1] else None,
    )


CONV = Op("conv", _conv_spec, _conv, _conv_gradient, keeps=(0, 1), packs=slice(1, 2))
CONV_TRANSPOSE = Op(
    "conv_transpose", _transpose_spec, _transpose, _transpose_gradient, keeps=(0, 1)
)
CONV_WEIGHT_GRAD = Op(
    "conv_weight_grad", _weight_grad_spec, _weight_grad, _weight_grad_gradient, keeps=True
)


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """Correlate (batch, channels, *size) with (out channels, channels / groups, *kernel)."""
    geometry = Geometry(stride, padding, dilation, groups, current_conv_algorithm())
    return apply(CONV, input, weight, *([] if bias is None else [bias]), geometry=geometry)


def convolution_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Padding,
    output_padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """The adjoint of `convolution`. The weight is (channels, out channels / groups, *kernel)."""
    geometry = Geometry(stride, padding, dilation, groups, current_conv_algorithm())
    try:
        _check(input._spec, weight._spec, geometry)
    except ShapeError as error:
        raise ShapeError(f"conv_transpose of {input._spec}, {weight._spec}: {error}") from None
    size = []
    for axis, reach in enumerate(geometry.reach(weight.shape[2:])):
        extra = output_padding[axis]
        if not 0 <= extra < max(stride[axis], dilation[axis]):
            raise ArgumentError(
                f"conv_transpose: output_padding {output_padding} must be at least 0 and smaller "
                f"than the stride {stride} or the dilation {dilation}"
            )
        size.append((input.shape[2 + axis] - 1) * stride[axis] + reach + extra - sum(padding[axis]))
    if any(extra >= step for extra, step in zip(output_padding, stride, strict=True)):
        return _with_unreached_end(input, weight, bias, geometry, output_padding)
    operands = (input, weight) if bias is None else (input, weight, bias)
    return apply(CONV_TRANSPOSE, *operands, geometry=geometry, size=tuple(size))


def _with_unreached_end(
    y: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, output_padding: Shape
) -> Tensor:
    """For an output padding of a whole stride or more, where no convolution is the adjoint.

    This lengthens the result. Zeros added to `y` would make NaN of a weight that is not finite.
    """
    axes = zip(y.shape[2:], geometry.stride, geometry.reach(weight.shape[2:]), strict=True)
    size = tuple((length - 1) * stride + reach for length, stride, reach in axes)
    unpadded = geometry._replace(padding=((0, 0),) * len(size))
    result = apply(CONV_TRANSPOSE, y, weight, geometry=unpadded, size=size)
    result = pad(result, [amount for extra in output_padding[::-1] for amount in (0, extra)])
    result = pad(result, [-amount for pads in geometry.padding[::-1] for amount in pads])
    if bias is None:
        return result
    _check_bias(bias._spec, y._spec, result.shape[1])
    return result + bias.reshape(-1, *[1] * len(size))
