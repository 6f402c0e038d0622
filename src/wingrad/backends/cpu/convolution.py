"""Convolution and its weight gradient, in 1-D to 3-D, as correlations."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.slicewise import SliceBySlice, correlation_for
from wingrad.backends.cpu.strided import PhaseByPhase, PhasesAsChannels, cheapest_for
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.volumes import Depth
from wingrad.backends.cpu.window import Window
from wingrad.core.precision import current_conv_algorithm
from wingrad.core.spec import Shape, Spec
from wingrad.ops.convolution import (
    CONV,
    CONV_WEIGHT_GRAD,
    Geometry,
    Padding,
)
from wingrad.ops.fused import FUSED_CONV, Formula

Method = Correlation | SliceBySlice | PhaseByPhase | PhasesAsChannels


def are_images(x: Spec, *others: Spec, **_: Any) -> bool:
    return are_floats(x, *others) and x.ndim <= 5


@lru_cache(maxsize=4096)
def _method(x: Shape, weight: Shape, geometry: Geometry, packs_once: bool, lanes: int) -> Method:
    y = planar_shape((x[0], weight[0], *geometry.output_size(x[2:], weight[2:])))
    x, sliding, algorithm = planar_shape(x), (weight[2:], *geometry[:3]), geometry.algorithm
    window, depth = Window.of(*sliding), Depth.of(*sliding)
    whole = correlation_for(
        x, y, window, depth, geometry.groups, algorithm, transforms_weights=not packs_once
    )
    if isinstance(whole, SliceBySlice):
        return whole
    return cheapest_for(whole, x, y, algorithm, not packs_once)


def planar_shape(shape: Shape) -> Shape:
    return shape if len(shape) > 3 else (*shape[:2], 1, shape[2])


def _chosen(launches: Launches, *problem: Any) -> Method:
    method: Method = launches.choose(_method, *problem, _native.lanes())
    launches.algorithm, launches.multiplications = method.algorithm, method.multiplications
    return method


def algorithm_for(
    x: Shape, weight: Shape, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> str:
    """The name of the algorithm that a float32 convolution of these shapes gets."""
    geometry = Geometry(stride, padding, dilation, groups, current_conv_algorithm())
    return _method(x, weight, geometry, True, _native.lanes()).algorithm


def trains_with_tiles(x: Shape, weight: Shape, geometry: Geometry) -> bool:
    method = _method(x, weight, geometry, False, _native.lanes())
    return isinstance(method, PhaseByPhase | PhasesAsChannels) or method.tile is not None


@native(CONV, FUSED_CONV, accepts=are_images)
def _conv(
    launches: Launches,
    x: View,
    weight: View,
    bias: View | None = None,
    *others: View,
    geometry: Geometry,
    activation: Formula | None = None,
    packs_once: bool = True,
) -> View:
    method = _chosen(launches, x.shape, weight.shape, geometry, packs_once)
    epilogue = Epilogue.of(launches, bias, others, activation)
    over = others[-1] if epilogue.residual else None
    y = launches.result(channels_last(x.ndim), over=over, may_have_gaps=True)
    method.run(launches, x, weight, *packed_for(launches, method, weight), y.planar(), epilogue)
    return y


@native(CONV_WEIGHT_GRAD, accepts=are_images)
def _weight_grad(
    launches: Launches, x: View, y: View, *, geometry: Geometry, kernel: Shape
) -> View:
    shape = launches.site.specs[0].shape
    method = _chosen(launches, x.shape, shape, geometry, False)
    return launches.reshape(method.weight_gradient(launches, x, y), *shape)
