"""Running sums and products."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

from wingrad.backends.cpu.kernels import NEVER, SMALL, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dtype import float32, float64, int32, int64
from wingrad.core.spec import Shape, Spec
from wingrad.ops.reductions import PROD
from wingrad.ops.scans import CUMPROD, CUMSUM


def _can_scan(x: Spec, **_: Any) -> bool:
    return x.dtype in (float32, float64, int32, int64)


def _scan(multiplies: bool, launches: Launches, x: View, *, axis: int) -> View:
    launches.add("scan", x, y := launches.result(order_of(x), over=x), axis, multiplies)
    return y


for _op in (CUMSUM, CUMPROD):
    native(_op, accepts=_can_scan, takes_empty=True, eager_from=SMALL)(
        partial(_scan, _op is CUMPROD)
    )


@native(PROD, accepts=lambda x, **_: x.dtype is int64, eager_from=NEVER)
def _product(launches: Launches, x: View, *, axes: Shape, keepdims: bool) -> View:
    """Models multiply a few sizes, so it costs nothing to keep the products on the way."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape, count = launches.site.specs[0].shape, prod(x.shape[axis] for axis in axes)
    factors = launches.reshape(x.permuted(*axes, *others), count, prod(shape))
    products = launches.apply(CUMPROD, factors, axis=0)
    return launches.reshape(products.narrowed(0, count - 1, 1), *shape)
