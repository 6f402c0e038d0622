"""The strides that a tensor would have in PyTorch, whatever order its array really has.

No op minds them. They only decide whether `reshape` and `contiguous` give a view or a copy, and
whether elements overlap, so that a write reaches the same tensors as in PyTorch.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any

from wingrad.core.dim import Sizes
from wingrad.core.spec import Shape
from wingrad.errors import WingradError

Strides = tuple[int, ...] | None  # in elements; None for row-major order without gaps


_TYPICAL = 720720  # stands in for a symbolic size; most small numbers divide it


class _TypicalSizes(Sizes):
    def __missing__(self, factor: Any) -> int:
        return _TYPICAL if isinstance(factor, str) else super().__missing__(factor)


def typical(size: int) -> int:
    return size if type(size) is int else _typical_of_dim(size)


@lru_cache(maxsize=1024)
def _typical_of_dim(size: int) -> int:
    try:
        return _TypicalSizes().of(size)  # type: ignore[no-any-return]
    except (WingradError, ArithmeticError):  # the graph does not run at that size
        return _TYPICAL


def _typical(shape: Shape) -> Shape:
    return tuple(map(typical, shape))


def spelt_out(shape: Shape, strides: Strides) -> tuple[int, ...]:
    if strides is not None:
        return strides
    return tuple(accumulate(_typical(shape)[:0:-1], mul, initial=1))[::-1] if shape else ()


def canonical(shape: Shape, strides: Sequence[int]) -> Strides:
    pairs = zip(shape, strides, spelt_out(shape, None), strict=True)
    is_row_major = 0 in shape or all(size == 1 or own == dense for size, own, dense in pairs)
    return None if is_row_major else tuple(strides)


def overlaps(shape: Shape, strides: Strides) -> bool:
    """Whether several elements are one place in memory, as after `expand`."""
    return strides is not None and any(
        stride == 0 and size != 1 for size, stride in zip(shape, strides, strict=True)
    )


def permuted(shape: Shape, strides: Strides, axes: tuple[int, ...]) -> Strides:
    own = spelt_out(shape, strides)
    return canonical(tuple(shape[axis] for axis in axes), [own[axis] for axis in axes])


def _stretched(shape: Shape, strides: Strides, target: Shape) -> tuple[int, ...]:
    pairs = zip(shape, spelt_out(shape, strides), strict=True)
    return (0,) * (len(target) - len(shape)) + tuple(0 if n == 1 else step for n, step in pairs)


@lru_cache(maxsize=1024)
def expanded(shape: Shape, strides: Strides, target: Shape) -> Strides:
    return canonical(target, _stretched(shape, strides, target))


def reshaped(shape: Shape, strides: tuple[int, ...], target: Shape) -> tuple[bool, Strides]:
    """Whether the elements can be viewed in the shape `target`, and with which strides."""
    runs: list[list[int]] = []  # [length, stride] of evenly spaced elements, innermost first
    for size, stride in zip(_typical(shape)[::-1], strides[::-1], strict=True):
        if runs and stride == prod(runs[-1]):
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, stride])
    result = []
    for size in _typical(target)[::-1]:
        if size != 1 and (not size or not runs or runs[0][0] % size):
            return False, None
        result.append(runs[0][1] if runs else 1)
        if size != 1:
            runs[0] = [runs[0][0] // size, runs[0][1] * size]
            runs = runs[runs[0][0] == 1 :]
    return True, canonical(target, result[::-1])


def resized(shape: Shape, strides: tuple[int, ...]) -> Strides:
    """Those for `shape`, in the order of `strides`, which were worked out for typical sizes."""
    stored = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    return expanded(stored, of_elementwise(stored, (stored, strides)), shape)


@lru_cache(maxsize=1024)
def of_elementwise(shape: Shape, *inputs: tuple[Shape, Strides]) -> Strides:
    """The result has no gaps. Of two axes, the first input that has both says which is outer."""
    sizes, operands = _typical(shape), [_stretched(*each, shape) for each in inputs]
    order = [axis for axis in reversed(range(len(shape))) if sizes[axis] != 1]  # innermost first

    def is_outer(first: int, second: int) -> bool | None:
        for strides in operands:
            if strides[first] and strides[second]:
                if strides[first] != strides[second]:
                    return strides[first] > strides[second]
                if sizes[first] > sizes[second]:
                    return True
        return None

    for moving in range(1, len(order)):
        for place in reversed(range(moving)):
            if (verdict := is_outer(order[place], order[moving])) is False:
                break
            if verdict:
                order[place], order[moving], moving = order[moving], order[place], place
    steps = dict(zip(order, accumulate((sizes[a] for a in order), mul, initial=1), strict=False))
    return canonical(shape, [steps.get(axis, 1) for axis in range(len(shape))])
