"""Reductions, running sums and products, the Fourier transform and sorting."""

from __future__ import annotations

from functools import partial
from math import prod

from wingrad.core.dim import known
from wingrad.core.dtype import float64, int64
from wingrad.core.spec import Shape
from wingrad.onnx.exporters.draft import EXPORTERS, Draft, NoOnnxForm, Wire, exporter
from wingrad.onnx.exporters.movement import padded, reshaped
from wingrad.onnx.exporters.sizes import scalar, vector, zeros
from wingrad.ops import reductions
from wingrad.ops.fourier import FOURIER
from wingrad.ops.scans import CUMPROD, CUMSUM
from wingrad.ops.sizes import replaced
from wingrad.ops.sorting import ARGSORT


def _reduce(operator: str, g: Draft, x: Wire, *, axes: Shape, keepdims: bool) -> Wire:
    return g.add(operator, x.widened(), axes, keepdims=int(keepdims)) if axes else x


def _position(operator: str, g: Draft, x: Wire, *, axis: int, keepdims: bool) -> Wire:
    return g.add(operator, x.widened(), axis=axis, keepdims=int(keepdims), dtype=int64)


EXPORTERS.update(
    {
        reductions.SUM: partial(_reduce, "ReduceSum"),
        reductions.PROD: partial(_reduce, "ReduceProd"),
        reductions.AMAX: partial(_reduce, "ReduceMax"),
        reductions.AMIN: partial(_reduce, "ReduceMin"),
        # Counting is right for an empty axis too.
        reductions.ANY: lambda g, x, **how: _reduce("ReduceSum", g, x.to(int64), **how) > 0,
        reductions.ALL: lambda g, x, **how: _reduce("ReduceSum", g, (~x).to(int64), **how) < 1,
        reductions.ARGMAX: partial(_position, "ArgMax"),
        reductions.ARGMIN: partial(_position, "ArgMin"),
    }
)


@exporter(CUMSUM)
def _cumsum(g: Draft, x: Wire, *, axis: int) -> Wire:
    wide = x.to(float64) if x.dtype.name == "float16" else x.widened()
    return g.add("CumSum", wide, scalar(g, axis))


@exporter(CUMPROD)
def _cumprod(g: Draft, x: Wire, *, axis: int) -> Wire:
    """Each step doubles the number of factors that an entry holds."""
    length, result = x.shape[axis], x.widened()
    if not known(length):
        raise NoOnnxForm("along a dynamic axis")
    for step in range(max(length - 1, 0).bit_length()):
        earlier = g.add("Slice", result, [0], [-(2**step)], [axis])
        result *= padded(g, earlier, replaced(((0, 0),) * x.ndim, axis, (2**step, 0)), 1)
    return result


@exporter(FOURIER)
def _fourier(g: Draft, x: Wire, *, inverse: bool) -> Wire:
    signals = reshaped(g, x, (prod(x.shape[:-2]), *x.shape[-2:]))
    return reshaped(g, g.add("DFT", signals, inverse=int(inverse)), x.shape)


@exporter(ARGSORT)
def _argsort(g: Draft, x: Wire, *, axis: int, descending: bool, count: int) -> Wire:
    if not x.ndim or count == 0:
        return zeros(g, x.shape and replaced(x.shape, axis, 0))
    keys = x.widened()
    inputs, dtypes = [keys, vector(g, [count])], [keys.dtype, int64]
    return g.add_multi("TopK", inputs, dtypes, axis=axis, largest=int(descending))[1]
