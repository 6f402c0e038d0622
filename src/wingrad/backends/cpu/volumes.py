"""Volumes, which the kernels take as batches of images: each sample's slices in turn."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.core.dim import equal
from wingrad.core.spec import Shape


class Depth(NamedTuple):
    """Output slice z meets input slice `z * stride - padding + tap * dilation`, or else zeros."""

    kernel: int
    stride: int
    padding: int
    dilation: int

    @classmethod
    def of(
        cls, kernel: Shape, stride: Shape, padding: tuple[tuple[int, int], ...], dilation: Shape
    ) -> Depth | None:
        """From the attributes of an op, if it is 3-D."""
        return cls(kernel[0], stride[0], padding[0][0], dilation[0]) if len(kernel) == 3 else None


def merged(view: View, outer: int, inner: int) -> View | None:
    """With two axes as one, in the place of the outer. None where that takes a copy."""
    shape, strides = list(view.shape), list(view.strides)
    if shape[inner] != 1:
        if shape[outer] != 1 and not equal(strides[outer], shape[inner] * strides[inner]):
            return None
        shape[outer], strides[outer] = shape[outer] * shape[inner], strides[inner]
    del shape[inner], strides[inner]
    return view._replace(shape=tuple(shape), strides=tuple(strides))


def _merged_or_copied(launches: Launches, view: View, outer: int, inner: int) -> View:
    if view.ndim < 5:
        return view.planar()
    result = merged(view, outer, inner) or merged(
        launches.dense(view, channels_last(5)), outer, inner
    )
    assert result is not None
    return result


def as_slices(launches: Launches, view: View) -> View:
    """A volume as (batch * depth, channels, height, width), and all else as images."""
    return _merged_or_copied(launches, view, 0, 2)


def as_columns(launches: Launches, view: View) -> View:
    """A volume as (batch, channels, depth, height * width)."""
    return _merged_or_copied(launches, view, 3, 4)
