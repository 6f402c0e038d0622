"""1x1 convolutions that gate or normalise their input as they read it."""

from __future__ import annotations

from typing import Any

from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for
from wingrad.backends.cpu.formulas import Epilogue, bounds_of
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.core.spec import Spec
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused import FUSED_GATED_CONV, FUSED_NORMED_CONV, Formula


def _is_served(
    x: Spec, weight: Spec, *others: Spec, clamp: Formula | None = None, **_: Any
) -> bool:
    is_product = x.ndim <= 4 and weight.shape[1] != 1
    return are_floats(x, weight, *others) and is_product and bounds_of(clamp) is not None


@native(FUSED_GATED_CONV, accepts=_is_served)
def _gated(
    launches: Launches, x: View, weight: View, bias: View, gate: View, *others: View, **attrs: Any
) -> View:
    by_sample = launches.rows(gate, *gate.shape[:2]).broadcast_to(x.shape[:2])
    return _convolve(launches, x, weight, bias, (by_sample, None), others, **attrs)


@native(FUSED_NORMED_CONV, accepts=_is_served)
def _normed(
    launches: Launches,
    x: View,
    weight: View,
    bias: View,
    *others: View,
    clamp: Formula | None,
    **attrs: Any,
) -> View:
    center, scale, shift = map(launches.dense, others[:3])
    prologue = scale.broadcast_to(x.shape[:2]), center, shift, bounds_of(clamp)
    return _convolve(launches, x, weight, bias, prologue, others[3:], **attrs)


def _convolve(
    launches: Launches,
    x: View,
    weight: View,
    bias: View,
    prologue: tuple[Any, ...],
    others: tuple[View, ...],
    *,
    geometry: Geometry,
    activation: Formula | None,
) -> View:
    product = Correlation.pointwise(weight.shape[1], weight.shape[0], geometry.algorithm)
    packed, findings = packed_for(launches, product, weight)
    weights = product.values_in(packed), findings, product.surveys_in(packed)
    epilogue = Epilogue.of(launches, bias, others, activation)
    over = others[-1] if epilogue.residual else None
    y = launches.result(channels_last(x.ndim), over=over, may_have_gaps=True)
    images = launches.images(x), y.planar()
    launches.add("convolve_after_prologue", images, weights, prologue, epilogue.arguments())
    launches.algorithm, launches.multiplications = product.algorithm, None
    return y
