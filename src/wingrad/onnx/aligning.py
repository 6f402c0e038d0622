"""Broadcasting between sizes that a file names differently, such as `past + 1` and `total`.

The general result would be a size that equals neither. A guard that they are equal keeps it simple.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from wingrad.core.dim import is_assuming, known, suppose
from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.ops.movement import RESHAPE


def aligned_shapes(*shapes: Shape) -> list[Shape]:
    """On each axis, the first Dim takes the place of the others that are equal to it."""
    first: dict[int, int] = {}
    results = []
    for shape in shapes:
        sizes = list(shape)
        for axis, size in enumerate(shape, -len(shape)):
            leader = size if known(size) else first.setdefault(axis, size)
            if leader != size and suppose(operator.eq, leader, size):
                sizes[axis] = leader
        results.append(tuple(sizes))
    return results


def aligning(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For an importer whose inputs broadcast together."""

    def aligned(*tensors: Any) -> Tensor:
        if not is_assuming() or sum(not known(*x.shape) for x in tensors) < 2:
            return function(*tensors)
        # The largest stays as it is, so that no node comes between it and its reader.
        order = sorted(tensors, key=lambda x: -sum(size != 1 for size in x.shape))
        shapes = dict(zip(map(id, order), aligned_shapes(*(x.shape for x in order)), strict=True))
        pairs = ((x, shapes[id(x)]) for x in tensors)
        return function(*(x if x.shape == to else apply(RESHAPE, x, shape=to) for x, to in pairs))

    return aligned
