"""Resizing. The nearest modes are a gather, and the others take a pass for each axis."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

from wingrad.backends.cpu.indexing import selection
from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dim import known
from wingrad.core.dtype import int64
from wingrad.core.spec import Shape, Spec
from wingrad.ops.resize import RESIZE, RESIZE_GRAD, Sampling, copies_at_equal_size
from wingrad.ops.sizes import replaced
from wingrad.ops.taking import Lookup

_MODES = ("nearest", "nearest-exact", "linear", "cubic", "area")  # csrc/kernels/resize.cpp


def _settings(sampling: Sampling, axis: int) -> tuple[Any, ...]:
    """For one of the spatial axes."""
    scale = sampling.scales[axis] if sampling.scales else 0
    flags = sampling.align_corners, sampling.antialias, copies_at_equal_size(sampling, axis)
    return _MODES.index(sampling.mode), scale, flags


def _nearest(launches: Launches, x: View, size: Shape, sampling: Sampling) -> View:
    first, indices = x.ndim - len(size), []
    for axis, (old, new) in enumerate(zip(x.shape[first:], size, strict=True)):
        indices.append(launches.empty((new, *[1] * (len(size) - 1 - axis)), dtype=int64))
        launches.add("nearest_positions", indices[-1], old, _settings(sampling, axis))
    y = launches.result(order_of(x), may_have_gaps=True)
    lookup = Lookup(tuple(range(first, x.ndim)), first)
    launches.add("take", selection(launches, x, y, indices, lookup))
    return y


def _resample(
    is_transposed: bool, launches: Launches, x: View, *, size: Shape, sampling: Sampling
) -> View:
    first, order = x.ndim - len(size), order_of(x)
    axes = [
        axis
        for axis in order
        if axis >= first
        and not (
            x.shape[axis] == size[axis - first] and copies_at_equal_size(sampling, axis - first)
        )
    ]
    # Outer axes move long runs of memory, so they take their turn while the array is large.
    if known(old := prod(x.shape[first:]), new := prod(size)):
        grows = new > old
    else:
        grows = (prod(sampling.scales or [2]) > 1 and sampling.mode != "area") != is_transposed
    for axis in (axes := axes[::-1] if grows else axes):
        if axis == axes[-1]:
            y = launches.result(order, may_have_gaps=True)
        else:
            y = launches.empty(replaced(x.shape, axis, size[axis - first]), order)
        launches.add("resample", x, y, axis, is_transposed, _settings(sampling, axis - first))
        x = y
    return x


def _can_resize(x: Spec, *, size: Shape, sampling: Sampling) -> bool:
    return sampling.mode.startswith("nearest") or are_floats(x)


@native(RESIZE, accepts=_can_resize)
def _resize(launches: Launches, x: View, *, size: Shape, sampling: Sampling) -> View:
    if sampling.mode.startswith("nearest"):
        return _nearest(launches, x, size, sampling)
    return _resample(False, launches, x, size=size, sampling=sampling)


native(RESIZE_GRAD)(partial(_resample, True))
