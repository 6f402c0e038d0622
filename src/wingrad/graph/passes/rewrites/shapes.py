"""Following a broadcast operand through a reshape of what it meets."""

from __future__ import annotations

from math import prod

from wingrad.core.spec import Shape


def aligned(shape: Shape, ndim: int) -> Shape:
    """`shape` with the leading ones that broadcasting gives it."""
    return (1,) * (ndim - len(shape)) + shape


def regrouped(shape: Shape, old: Shape, new: Shape) -> Shape | None:
    """For an operand of `shape` that stretches to `old`, its shape once `old` is reshaped to `new`.

    A reshape merges and splits runs of axes. There is no such shape if the operand stretches along
    only a part of one run: (1, 3) stretches to (4, 3), but nothing like it to (12,).
    """
    if len(shape) > len(old) or 0 in old:
        return None
    shape, result, start = aligned(shape, len(old)), list[int](), 0
    ends = {prod(new[:end]): end for end in range(len(new) + 1)}
    for stop in range(len(old) + 1):
        if (end := ends.get(prod(old[:stop]))) is None:
            continue
        run = new[len(result) : end]
        if shape[start:stop] == old[start:stop]:
            result += run
        elif all(size == 1 for size in shape[start:stop]):
            result += [1] * len(run)
        else:
            return None
        start = stop
    return tuple(result) if start == len(old) and len(result) == len(new) else None


def swapping_last_two(ndim: int) -> tuple[int, ...]:
    """The axes of the permutation that transposes matrices."""
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(axes.index, range(len(axes))))
