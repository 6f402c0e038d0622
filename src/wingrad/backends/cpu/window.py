"""A kernel's window on a plane, as the native kernels take it."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.core.spec import Shape

Pair = tuple[int, int]


def _on_plane(values: Shape, first: int) -> Pair:
    """One value for each axis of a planar view, where `first` is for an added one."""
    return (values[-2], values[-1]) if len(values) > 1 else (first, values[0])


class Window(NamedTuple):
    """Output (y, x) meets input `(y, x) * stride - padding + tap * dilation`, or else zero."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    @classmethod
    def of(cls, kernel: Shape, stride: Shape, padding: tuple[Pair, ...], dilation: Shape) -> Window:
        """From the attributes of an op, without any depth."""
        before = _on_plane(tuple(pads[0] for pads in padding), 0)
        return cls(_on_plane(kernel, 1), _on_plane(stride, 1), before, _on_plane(dilation, 1))

    def turned(self) -> Window:
        """With rows and columns exchanged."""
        return Window(*((across, down) for down, across in self))
