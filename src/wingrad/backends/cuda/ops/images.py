"""The structs of kernels/images.cuh, as the integers that a launch passes."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.backends.cuda.arrays import GpuArray
from wingrad.core.spec import Shape
from wingrad.errors import ShapeError

Words = tuple[int, ...]

_AXES = 3
_ABSENT = (0,) * (5 + 2 * _AXES)


def point(values: Sequence[int], neutral: int) -> Words:
    if len(values) > _AXES:
        raise ShapeError(f"on a GPU, a window slides along at most {_AXES} axes, not {len(values)}")
    return (*[neutral] * (_AXES - len(values)), *values)


def images(x: GpuArray | None) -> Words:
    if x is None:
        return _ABSENT
    sizes, strides = point(x.shape[2:], 1), point(x.strides[2:], 0)
    return (x.address, *x.shape[:2], *sizes, *x.strides[:2], *strides)


def window(
    kernel: Shape, stride: Shape, padding: Sequence[tuple[int, int]], dilation: Shape
) -> Words:
    before = point([pair[0] for pair in padding], 0)
    return (*point(kernel, 1), *point(stride, 1), *before, *point(dilation, 1))
