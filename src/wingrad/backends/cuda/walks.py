"""The order in which a kernel visits several arrays in step. See kernels/walk.cuh."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from wingrad.backends.cuda.layouts import Strides
from wingrad.core.spec import Shape

_USUAL_RANK = 6  # kernels are compiled for this many axes, so that few variants are needed


class Axis(NamedTuple):
    size: int
    strides: Strides  # one for each array


class Walk(NamedTuple):
    axes: tuple[Axis, ...]  # the fastest first
    items: int
    type: str  # of the struct
    words: tuple[int, ...]

    @classmethod
    def of(cls, axes: Sequence[Axis]) -> Walk:
        rank, arrays = max(len(axes), _USUAL_RANK), len(axes[0].strides)
        padded = [*axes, *[Axis(1, (0,) * arrays)] * (rank - len(axes))]
        sizes = [axis.size for axis in padded]
        strides = (axis.strides[array] for array in range(arrays) for axis in padded)
        words = (prod(sizes), len(axes), *sizes, *strides)
        return cls(tuple(axes), prod(sizes), f"Walk<{rank}, {arrays}>", words)


def walk_over(shape: Shape, strides: Sequence[Strides], order: Iterable[int]) -> Walk:
    """Along the axes of `order`, slowest first. Axes that continue each other become one."""
    merged: list[Axis] = []
    for axis in reversed([axis for axis in order if shape[axis] != 1]):
        steps = tuple(each[axis] for each in strides)
        if merged and steps == tuple(merged[-1].size * step for step in merged[-1].strides):
            merged[-1] = Axis(merged[-1].size * shape[axis], merged[-1].strides)
        else:
            merged.append(Axis(shape[axis], steps))
    return Walk.of(merged or [Axis(1, (0,) * len(strides))])
