"""Dynamic quantisation. QUANTIZE and DEQUANTIZE are elementwise functions like any other."""

from __future__ import annotations

from wingrad.backends.cpu.kernels import native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.ops.quantization import QUANTIZE, QUANTIZE_DYNAMICALLY


@native(QUANTIZE_DYNAMICALLY)
def _quantize_dynamically(launches: Launches, x: View) -> list[View]:
    order = order_of(x)
    x, scale, zero_point = (
        launches.dense(x, order),
        launches.result(index=1),
        launches.result(index=2),
    )
    launches.add("choose_levels", x.permuted(*order), scale, zero_point)
    return [launches.apply(QUANTIZE, x, scale, zero_point), scale, zero_point]
