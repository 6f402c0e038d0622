"""Random arrays. Each element takes its bits from the key and its own position."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wingrad.backends.cuda import layouts, maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.faults import Fault
from wingrad.backends.cuda.operands import Count, Out, Table
from wingrad.backends.cuda.ops.reductions import largest
from wingrad.backends.cuda.ops.registry import implements
from wingrad.backends.cuda.ops.scans import running_sum
from wingrad.backends.cuda.ops.sorting import intervals_of, sorting_order
from wingrad.core.device import Device
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.errors import ArgumentError
from wingrad.ops import random as ops

if TYPE_CHECKING:
    from wingrad.backends.cuda.operands import Operand


def _draw(body: str, key: GpuArray, shape: Shape, dtype: object, **operands: Operand) -> GpuArray:
    y = key.new(layouts.dense(shape), dtype)
    body = f"const Bits bits = random_bits(key, place); {body}"
    maps.run(
        body, "random.cuh", y=Out(y), key=Table(key.contiguous()), place=Count(shape), **operands
    )
    return y


@implements(ops.UNIFORM)
def _uniform(
    key: GpuArray, *, shape: Shape, dtype: DType, device: Device, low: float, high: float
) -> GpuArray:
    with np.errstate(all="ignore"):  # rounding may reach `high`, which the interval leaves out
        top = float(np.nextafter(*np.array([high, low], dtype.numpy)))
    body = "y = smaller(fraction<T>(bits.first) * T(width) + T(low), T(top));"
    return _draw(body, key, shape, dtype.numpy, low=float(low), width=float(high - low), top=top)


@implements(ops.NORMAL)
def _normal(key: GpuArray, *, shape: Shape, dtype: DType, device: Device) -> GpuArray:
    return _draw("y = standard_normal<T>(bits);", key, shape, dtype.numpy)


@implements(ops.INTEGERS)
def _integers(
    key: GpuArray, *, shape: Shape, dtype: DType, device: Device, low: int, high: int
) -> GpuArray:
    body = "y = int64(low + below(bits, count));"
    return _draw(body, key, shape, dtype.numpy, low=low, count=high - low)


@implements(ops.PERMUTATION)
def _permutation(key: GpuArray, *, shape: Shape, dtype: DType, device: Device) -> GpuArray:
    return sorting_order(_draw("y = bits.first;", key, shape, np.int64)).astype(dtype.numpy)


@implements(ops.MASK)
def _mask(key: GpuArray, *, shape: Shape, device: Device, probability: float) -> GpuArray:
    body = "y = Index(bits.first >> 32) < threshold;"
    return _draw(body, key, shape, np.bool_, threshold=round(probability * 2**32))


@implements(ops.BERNOULLI)
def _bernoulli(key: GpuArray, chances: GpuArray) -> GpuArray:
    body = "if (!(p >= 0 && p <= 1)) report(fault, p); y = fraction<double>(bits.first) < p;"
    return _draw(body, key, chances.shape, chances.dtype, p=chances, fault=Fault.CHANCE)


@implements(ops.POISSON)
def _poisson(key: GpuArray, rates: GpuArray) -> GpuArray:
    body = """
      const bool is_valid = rate >= 0 && double(rate) <= 1e18;
      if (!is_valid) report(fault, rate);
      y = is_valid ? poisson(bits, rate) : 0;"""
    return _draw(body, key, rates.shape, rates.dtype, rate=rates, fault=Fault.RATE)


@implements(ops.MULTINOMIAL)
def _multinomial(key: GpuArray, weights: GpuArray, *, count: int, replacement: bool) -> GpuArray:
    last = weights.ndim - 1
    if not weights.shape[last]:
        raise ArgumentError(Fault.WEIGHTS.value[1])
    rates = weights.new_like(dtype=np.float64)
    maps.run(
        "y = double(x) / top; if (!(x >= 0 && top > 0 && is_finite(top))) report(fault, x);",
        y=Out(rates),
        x=weights,
        top=largest(weights, (last,)),
        fault=Fault.WEIGHTS,
    )
    if replacement:
        ends, body = running_sum(rates, axis=last), "y = fraction<T>(bits.first) * total;"
        shape, total = (*rates.shape[:last], count), ends.along(last, slice(-1, None))
        return intervals_of(_draw(body, key, shape, np.float64, total=total), ends)
    # Each category waits an exponential time at its own rate; they are drawn as they arrive.
    body = "y = -log1p(-fraction<T>(bits.first)) / rate;"
    waits = _draw(body, key, rates.shape, np.float64, rate=rates)
    return sorting_order(waits).along(last, slice(count)).dense()
