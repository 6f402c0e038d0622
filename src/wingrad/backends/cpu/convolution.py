"""Convolution and its weight gradient, in 1-D and 2-D, as correlations."""

from __future__ import annotations

from wingrad.backends.cpu.arrays import (
    are_native,
    empty_channels_last,
    flat,
    planar,
    planar_pair,
)
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Window
from wingrad.backends.cpu.strided import Decomposition, cheapest_for
from wingrad.core.op import Array, Kernel, Named, Writer
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import packed_weights
from wingrad.ops.convolution import (
    CONV,
    CONV_WEIGHT_GRAD,
    Geometry,
    Padding,
    current_conv_algorithm,
)


def _window(geometry: Geometry, kernel: Shape) -> Window:
    return Window.of(kernel, geometry.stride, geometry.padding, geometry.dilation)


def correlation_for(
    x: Shape, weight: Shape, geometry: Geometry, *, is_forward: bool
) -> Correlation | Decomposition:
    size = planar_pair(geometry.output_size(x[2:], weight[2:]), 1)
    whole = Correlation(
        x[1],
        (x[0], weight[0], *size),
        _window(geometry, weight[2:]),
        geometry.groups,
        geometry.algorithm,
        transforms_weights=not is_forward,
    )
    return cheapest_for(whole, planar_pair(x[2:], 1), geometry.algorithm, not is_forward)


def algorithm_for(
    x: Shape, weight: Shape, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> str:
    """The name of the algorithm that a float32 convolution of these shapes gets."""
    geometry = Geometry(stride, padding, dilation, groups, current_conv_algorithm())
    return correlation_for(x, weight, geometry, is_forward=True).algorithm


@CONV.kernel("cpu")
def _conv(x: Spec, weight: Spec, *_: Spec, geometry: Geometry) -> Kernel | None:
    if not are_native(x) or x.ndim > 4:
        return None
    correlation = correlation_for(x.shape, weight.shape, geometry, is_forward=True)
    shape = (x.shape[0], weight.shape[0], *geometry.output_size(x.shape[2:], weight.shape[2:]))

    def write(y: Array, x: Array, weight: Array, bias: Array | None = None) -> None:
        packed = packed_weights(weight, correlation.form, correlation.pack)
        correlation.run(
            x, lambda: weight, packed, planar(y), Epilogue(None if bias is None else flat(bias))
        )

    return Writer(
        empty_channels_last,
        shape,
        write,
        correlation.algorithm,
        multiplications=correlation.multiplications,
    )


@CONV_WEIGHT_GRAD.kernel("cpu")
def _weight_grad(x: Spec, y: Spec, *, geometry: Geometry, kernel: Shape) -> Kernel | None:
    if not are_native(x, y) or x.ndim > 4:
        return None
    shape = (y.shape[1], x.shape[1] // geometry.groups, *kernel)
    correlation = correlation_for(x.shape, shape, geometry, is_forward=False)
    return Named(
        correlation.algorithm,
        lambda x, y: correlation.weight_gradient(x, y).reshape(shape),
        correlation.multiplications,
    )
