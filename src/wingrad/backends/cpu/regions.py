"""Parts of an output in which the same taps meet the input, and the others only padding."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple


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
