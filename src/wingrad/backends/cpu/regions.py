"""Parts of an output in which the same taps meet the input, and the others only padding."""

from __future__ import annotations

from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from wingrad.backends.cpu.window import Window
from wingrad.core.spec import Shape
from wingrad.ops.slicing import Span

Regions = tuple[tuple[Span, Span], ...]

# Regions pay if each has enough pixels to share its weights, and each tap is a product of its own.
_LEAST_REGION_PIXELS, _LEAST_REGION_CHANNELS, _MOST_SHARE_IN_REGIONS = 32, 129, 0.8


class Band(NamedTuple):
    """Outputs along one axis, and how many of their taps meet the input."""

    start: int
    stop: int
    taps: int


def bands(
    inputs: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int
) -> list[Band]:
    """They cover the outputs of an axis in order."""
    shifts = [tap * dilation - padding for tap in range(kernel)]
    reached = [range(-(shift // stride), (inputs - 1 - shift) // stride + 1) for shift in shifts]
    ends = {end for each in reached for end in (each.start, each.stop) if 0 < end < outputs}
    return [
        Band(start, stop, sum(start in each for each in reached))
        for start, stop in pairwise((0, *sorted(ends), outputs))
    ]


def mean_taps(axis: list[Band]) -> float:
    return sum((stop - start) * taps for start, stop, taps in axis) / axis[-1].stop


def regions_for(x: Shape, y: Shape, window: Window, groups: int) -> tuple[Regions, float]:
    """Parts of the output that skip taps which meet only padding, and the share that is left."""
    if x[1] // groups < _LEAST_REGION_CHANNELS or max(window.padding) <= 0:
        return (), 1
    axes = [*map(bands, x[-2:], y[-2:], *window)]
    share = prod(map(mean_taps, axes)) / prod(window.kernel)
    pixels = prod(y) // y[1] // prod(map(len, axes))
    if share > _MOST_SHARE_IN_REGIONS or pixels < _LEAST_REGION_PIXELS:
        return (), 1
    rows, columns = ([Span(*band[:2]) for band in axis[:-1]] for axis in axes)
    rows.append(Span(axes[0][-1].start))
    columns.append(Span(axes[1][-1].start))
    return tuple(product(rows, columns)), share
