"""Padding, as a copy of the interior and one for each border."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from wingrad.backends.cpu.kernels import NEVER, SMALL, are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dim import known
from wingrad.core.dtype import float16, uint64
from wingrad.core.spec import Spec
from wingrad.errors import ShapeError
from wingrad.ops.elementwise import ADD
from wingrad.ops.padding import PAD, PAD_GRAD, Padding, least_size
from wingrad.ops.reductions import SUM


def _interior(padded: View, padding: Padding, first_axis: int = 0) -> View:
    for axis, (before, after) in list(enumerate(padding))[first_axis:]:
        padded = padded.narrowed(axis, before, padded.shape[axis] - before - after)
    return padded


def _backwards(view: View, axis: int, first: int, length: int) -> View:
    strides = (*view.strides[:axis], -view.strides[axis], *view.strides[axis + 1 :])
    return view.narrowed(axis, first, length)._replace(strides=strides)


def _borders(padded: View, padding: Padding, mode: str) -> Iterator[tuple[int, View, View]]:
    """Each border's axis, its place and the place that it copies, in the order of filling.

    A border spans the padding of the earlier axes, which is how the corners are filled.
    """
    for axis, (before, after) in enumerate(padding):
        band, stop = _interior(padded, padding, axis + 1), padded.shape[axis] - after
        if mode == "reflect":
            sources = (
                _backwards(band, axis, 2 * before, before),
                _backwards(band, axis, stop - 2, after),
            )
        elif mode == "circular":
            sources = band.narrowed(axis, stop - before, before), band.narrowed(axis, before, after)
        else:
            sources = band.narrowed(axis, before, 1), band.narrowed(axis, stop - 1, 1)
        for start, amount, source in zip((0, stop), (before, after), sources, strict=True):
            if amount == 0:
                continue
            if mode != "constant" and stop - before < least_size(mode, amount) and amount:
                raise ShapeError(f"there are too few entries for {mode} padding")
            yield axis, band.narrowed(axis, start, amount), source


def _can_pad(x: Spec, *, mode: str, value: float, **_: Any) -> bool:
    return mode != "constant" or (known(value) and x.dtype not in (float16, uint64))


@native(PAD, accepts=_can_pad, takes_empty=True, eager_from=8 * SMALL)
def _pad(launches: Launches, x: View, *, padding: Padding, mode: str, value: float) -> View:
    if all(pair == (0, 0) for pair in padding):
        return x
    result, fill = launches.result(order_of(x), may_have_gaps=True), None
    if mode == "constant":
        number = float(value) if x.dtype.is_floating_point else x.dtype.numpy.type(value).item()
        fill = launches.filled(number, dtype=x.dtype)
    launches.copy(x, _interior(result, padding))
    for _, border, source in _borders(result, padding, mode):
        launches.copy(fill or source, border)
    return result


def _can_unpad(grad: Spec, *, mode: str, **_: Any) -> bool:
    return mode == "constant" or are_floats(grad)


@native(PAD_GRAD, accepts=_can_unpad, eager_from=NEVER)
def _pad_grad(launches: Launches, grad: View, *, padding: Padding, mode: str) -> View:
    if mode != "constant":
        grad = launches.copy(grad, launches.empty(grad.shape, order_of(grad)))
        for axis, border, source in reversed(list(_borders(grad, padding, mode))):
            if mode == "replicate":
                border = launches.apply(SUM, border, axes=(axis,), keepdims=True)
            launches.copy(launches.apply(ADD, source, border), source)
    return _interior(grad, padding)
