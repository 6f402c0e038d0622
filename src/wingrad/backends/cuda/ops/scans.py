"""Kernels that go along one axis: running sums and products, and the Fourier transform."""

from __future__ import annotations

from itertools import chain
from math import isqrt, prod

import numpy as np

from wingrad.backends.cuda import layouts, maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.operands import Count, Cursor, Out
from wingrad.backends.cuda.ops.registry import implements
from wingrad.ops.fourier import FOURIER
from wingrad.ops.scans import CUMPROD, CUMSUM, RECURRENCE

_RUN = 128  # terms that one thread adds up

_SUM_A_RUN = """
      Total<T> total = 0;
      for (Index at = 0; at < smaller(span, length - run * span); ++at)
        total += widen(x[at * x_step]);
      y = total;"""
_SCAN_A_RUN = """
      Total<T> total = run ? ends[-1] : 0;
      for (Index at = 0; at < smaller(span, length - run * span); ++at)
        y[at * y_step] = total += widen(x[at * x_step]);"""


def _starts(axis: int, span: int, **lines: GpuArray) -> dict[str, Cursor | int]:
    """Each array as a pointer to the start of each run along `axis`, and `name_step` to go on."""
    operands: dict[str, Cursor | int] = {}
    for name, array in lines.items():
        operands[name] = Cursor(array.along(axis, slice(None, None, max(span, 1))))
        operands[f"{name}_step"] = array.strides[axis]
    return operands


@implements(CUMSUM)
def running_sum(x: GpuArray, *, axis: int) -> GpuArray:
    """Each run starts from the running sum of the earlier runs' totals."""
    result, length = x.new_like(), x.shape[axis]
    x, y, last = x.move_axis(axis, -1), result.move_axis(axis, -1), x.ndim - 1
    runs = -(-length // _RUN)
    sizes = {"run": Count((runs,)), "span": _RUN, "length": length}
    ends = x.new(layouts.dense((*x.shape[:-1], runs)), np.float64 if x.dtype.kind == "f" else None)
    if runs > 1:
        maps.run(_SUM_A_RUN, **_starts(last, _RUN, x=x), y=Out(ends), **sizes)  # type: ignore[arg-type]
        ends = running_sum(ends, axis=last)
    maps.run(_SCAN_A_RUN, **_starts(last, _RUN, x=x, y=y), ends=Cursor(ends), **sizes)  # type: ignore[arg-type]
    return result


# Products take one thread for a whole line. A run's own product could overflow where the running
# product, which an earlier zero holds down, does not.


@implements(CUMPROD)
def _running_product(x: GpuArray, *, axis: int) -> GpuArray:
    y, length = x.new_like(), x.shape[axis]
    body = """
      Total<T> total = 1;
      for (Index at = 0; at < length; ++at) y[at * y_step] = total *= widen(x[at * x_step]);"""
    maps.run(body, **_starts(axis, length, x=x, y=y), length=length)
    return y


@implements(RECURRENCE)
def _recurrence(factors: GpuArray, terms: GpuArray, *, axis: int) -> GpuArray:
    y, length = terms.new_like(), terms.shape[axis]
    body = """
      T state = y[0] = x[0];
      for (Index at = 1; at < length; ++at)
        y[at * y_step] = state = x[at * x_step] + factor[at * factor_step] * state;"""
    maps.run(body, **_starts(axis, length, x=terms, factor=factors, y=y), length=length)
    return y


def _radix(length: int) -> int:
    """The largest factor up to 8, or else the smallest prime one."""
    candidates = chain(range(8, 1, -1), range(11, isqrt(length) + 1, 2))
    return next((factor for factor in candidates if length % factor == 0), length)


@implements(FOURIER)
def _fourier(x: GpuArray, *, inverse: bool) -> GpuArray:
    """Cooley and Tukey's: a launch for each factor of the length, which sums that many terms."""
    count, length = prod(x.shape[:-2]), x.shape[-2]
    radix = _radix(length)
    lines = x.reshape((count, length // radix, radix, 2)).transpose((0, 2, 1, 3))
    if radix < length:
        lines = _fourier(lines.astype(x.wide_dtype), inverse=inverse)
    y = lines.new(layouts.dense(lines.shape))
    maps.run(
        "y = fourier_part(line, step, part_step, terms, length, frequency, part, inverse);",
        "lines.cuh",
        y=Out(y),
        line=Cursor(lines[:, :1, :, :1]),
        step=lines.strides[1],
        part_step=lines.strides[3],
        terms=radix,
        length=length,
        frequency=Count((*lines.shape[1:3], 1)),
        part=Count((2,)),
        inverse=inverse,
    )
    return y.reshape(x.shape).astype(x.dtype)
