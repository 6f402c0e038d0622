"""Arrays from a shape and from a range."""

from __future__ import annotations

from wingrad.backends.cuda import maps
from wingrad.backends.cuda.arrays import GpuArray, empty_for
from wingrad.backends.cuda.operands import Count, Out
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.device import Device
from wingrad.core.dtype import DType
from wingrad.core.op import Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.ops.creation import ARANGE, FULL, LINSPACE, require_fit


@FULL.kernel("cuda")
def _full(*, shape: Shape, value: float, dtype: DType, device: Device) -> Kernel:
    scalar: GpuArray | None = None  # kept, as every `x * 2` asks for one

    def kernel() -> GpuArray:
        nonlocal scalar
        if scalar is not None:
            scalar.gpu.keep_for_replay(scalar)
            return scalar
        require_fit(value, dtype)
        result = empty_for(Spec(shape, dtype, device)).fill(value)
        if not shape and not result.gpu.is_capturing:
            scalar = result
        return result

    return kernel


def _from_positions(expression: str, spec: Spec, **numbers: float) -> GpuArray:
    result = empty_for(spec)
    body = f"y = convert<{result.type}>({expression});"
    maps.run(body, y=Out(result), i=Count(spec.shape), **numbers)
    return result


# Rounded after the product, as on the CPU. A fused multiply-add could cross an integer.
_RAMP = "start + __dmul_rn(step, i)"


@implements(ARANGE)
def _arange(*, shape: Shape, start: float, step: float, dtype: DType, device: Device) -> GpuArray:
    spec = Spec(shape, dtype, device)
    if isinstance(start + step, int):
        return _from_positions("start + step * i", spec, start=start, step=step)
    return _from_positions(_RAMP, spec, start=float(start), step=float(step))


@implements(LINSPACE)
def _linspace(*, shape: Shape, start: float, end: float, dtype: DType, device: Device) -> GpuArray:
    last = max(shape[0] - 1, 1)
    numbers = {"start": float(start), "end": float(end), "step": (end - start) / last, "last": last}
    return _from_positions(f"i == last ? end : {_RAMP}", Spec(shape, dtype, device), **numbers)
