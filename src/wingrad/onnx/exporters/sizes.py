"""Sizes as tensors. One that is known only when the model runs is computed from Shape nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any

from wingrad.core.dim import Dim, known, named_dim
from wingrad.core.dtype import DType, bool_, float64, int64
from wingrad.core.spec import _broadcast
from wingrad.onnx.exporters.draft import EXPORTERS, Draft, NoOnnxForm, Wire
from wingrad.onnx.folding import Formula
from wingrad.ops.creation import _range_length
from wingrad.ops.joining import last_chunk_size, wrapped_shift
from wingrad.ops.movement import diagonal_length
from wingrad.ops.resize import scaled_size
from wingrad.ops.slicing import span_length
from wingrad.ops.windows import ceil_mode_count


def scalar(g: Draft, number: Any, dtype: DType = int64) -> Wire:
    """A number or a Dim as a tensor without dimensions."""
    if not isinstance(number, Dim):
        return g.constant(number, dtype)
    size: Any = number
    if size not in g.sizes:
        g.sizes[size] = _compute(g, number)
    return g.sizes[size].to(dtype)


def vector(g: Draft, sizes: Sequence[int]) -> Wire:
    if known(*sizes):
        return g.constant(sizes, int64)
    pieces = []
    for is_known, group in groupby(sizes, known):
        if is_known:
            pieces.append(g.constant(list(group), int64))
        else:
            pieces += [g.add("Unsqueeze", scalar(g, size), [0]) for size in group]
    return g.add("Concat", *pieces, axis=0) if pieces[1:] else pieces[0]


def count_to(g: Draft, end: int | Wire) -> Wire:
    """0, 1, ... short of `end`."""
    return g.add("Range", 0, end if isinstance(end, Wire) else scalar(g, end), 1)


def zeros(g: Draft, shape: Sequence[int], dtype: DType = int64) -> Wire:
    return g.add("Expand", scalar(g, 0, dtype), vector(g, shape))


def _compute(g: Draft, size: Any) -> Wire:
    terms = []
    for monomial, count in size.terms.items():
        factors = [_factor(g, factor) for factor in monomial]
        if count != 1 or not factors:
            factors.append(scalar(g, count))
        terms.append(reduce(operator.mul, factors))
    return reduce(operator.add, terms)


def _factor(g: Draft, factor: Any) -> Wire:
    size: Any = named_dim(factor) if isinstance(factor, str) else Dim({(factor,): 1})
    if size in g.sizes:
        return g.sizes[size]
    if not isinstance(factor, str) and factor.function in _FORMULAS:
        arguments = [
            each if each is None else scalar(g, each, float64 if isinstance(each, float) else int64)
            for each in factor.arguments
        ]
        g.sizes[size] = _FORMULAS[factor.function](g, *arguments)
    elif size in g.axes:
        wire, axis = g.axes[size]
        g.sizes[size] = g.add("Gather", g.add("Shape", wire, dtype=int64), axis)
    elif not isinstance(factor, str) and _is_of_numbers(factor.function):
        g.sizes[size] = _imported(g, factor.function, factor.arguments)
    else:
        raise NoOnnxForm(f"with the size {size}, which no input gives")
    return g.sizes[size]


def _is_of_numbers(step: object) -> bool:
    if not isinstance(step, Formula):
        return False
    return step.op in EXPORTERS and not any(spec.shape for spec in step.specs)


def _imported(g: Draft, formula: Formula, arguments: Sequence[Any]) -> Wire:
    """A step of an imported model's own arithmetic on its sizes."""
    wires = [scalar(g, x, spec.dtype) for x, spec in zip(arguments, formula.specs, strict=True)]
    for wire in wires:
        wire.shape = ()
    result = EXPORTERS[formula.op](g, *wires, **dict(formula.attrs))
    if not isinstance(result, Wire):
        raise NoOnnxForm(f"with a size from {formula.op.name}")
    return result.to(int64) if result.dtype is bool_ else result


def _broadcast_size(g: Draft, *sizes: Wire) -> Wire:
    return reduce(lambda a, b: g.where(a.equals(1), b, a), sizes)


def _span_length(g: Draft, size: Wire, start: Wire | None, stop: Wire | None, step: Wire) -> Wire:
    is_forward = step.array is None or step.array > 0  # only a diagonal has a dynamic step
    low, high = (scalar(g, 0), size) if is_forward else (scalar(g, -1), size - 1)

    def place(index: Wire | None, default: Wire) -> Wire:
        if index is None:
            return default
        index = g.where(index < 0, index + size, index)
        return g.where(index < low, low, g.where(index > high, high, index))

    first, last = (low, high) if is_forward else (high, low)
    return g.add("Max", -((place(start, first) - place(stop, last)) // step), 0)


def _ceil_mode_count(g: Draft, room: Wire, stride: Wire, end: Wire) -> Wire:
    last = -(-room // stride)
    return g.where(last * stride >= end, last, last + 1)


def _diagonal_length(g: Draft, rows: Wire, columns: Wire, offset: Wire) -> Wire:
    sides = rows + g.add("Min", offset, 0), columns - g.add("Max", offset, 0)
    return g.add("Max", g.add("Min", *sides), 0)


def _steps(g: Draft, start: Wire, end: Wire, step: Wire) -> Wire:
    return g.add("Ceil", (end.to(float64) - start.to(float64)) / step.to(float64)).to(int64)


# For each function that a Dim may defer, the same on wires.
_FORMULAS: dict[Callable[..., Any], Callable[..., Wire]] = {
    operator.floordiv: lambda g, a, b: a // b,
    max: lambda g, *sizes: g.add("Max", *sizes),
    min: lambda g, *sizes: g.add("Min", *sizes),
    _broadcast: _broadcast_size,
    _range_length: _steps,
    ceil_mode_count: _ceil_mode_count,
    diagonal_length: _diagonal_length,
    last_chunk_size: lambda g, total, chunks: total + (chunks - 1) * (-total // chunks),
    scaled_size: lambda g, size, scale: g.add("Floor", size.to(float64) * scale).to(int64),
    span_length: _span_length,
    wrapped_shift: lambda g, shift, size: shift % g.add("Max", size, 1),
}
