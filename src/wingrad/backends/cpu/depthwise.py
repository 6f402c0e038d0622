"""A depthwise convolution with the expansion before it and the sums after it, as one launch."""

from __future__ import annotations

from typing import Any

from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.window import Window
from wingrad.core.spec import Spec
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused import FUSED_DEPTHWISE, Formula


def _is_served(x: Spec, weight: Spec, *others: Spec, **_: Any) -> bool:
    return are_floats(x, weight, *others) and x.ndim <= 4 and weight.shape[0] != 1


@native(FUSED_DEPTHWISE, accepts=_is_served)
def _depthwise(
    launches: Launches,
    x: View,
    weight: View,
    bias: View,
    *expansion: View,
    geometry: Geometry,
    activation: Formula | None,
    expansion_activation: Formula | None,
    with_sums: bool,
) -> list[View]:
    channels = weight.shape[0]
    window = Window.of(weight.shape[2:], geometry.stride, geometry.padding, geometry.dilation)
    filters = Correlation(channels, channels, window, channels, window.kernel)
    second = _stage(launches, filters, weight, bias, activation)
    first = None
    if expansion:
        product = Correlation.pointwise(x.shape[1], channels, geometry.algorithm)
        first = _stage(launches, product, expansion[0], expansion[1], expansion_activation)
    y = launches.result(channels_last(x.ndim), may_have_gaps=True)
    sums = launches.result(index=1) if with_sums else None
    images = launches.images(x), y.planar()
    launches.add("convolve_depthwise_block", images, window, second, sums, first)
    launches.algorithm, launches.multiplications = filters.algorithm, None
    return [y] if sums is None else [y, sums]


def _stage(
    launches: Launches, form: Correlation, weight: View, bias: View, activation: Formula | None
) -> tuple[Any, ...]:
    """The packed weight and the epilogue of one of the two convolutions."""
    packed = packed_for(launches, form, weight)[0]
    finish = Epilogue(launches.dense(bias), activation=activation).arguments()
    surveys = () if form.is_depthwise else (form.surveys_in(packed),)
    return form.values_in(packed), finish, surveys
