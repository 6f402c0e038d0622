"""Views, and copies that put parts together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.ops.registry import implements
from wingrad.core.spec import Shape
from wingrad.core.storage import writable
from wingrad.ops.cast import BARRIER, CLONE, TRANSFER
from wingrad.ops.collectives import ALL_REDUCE, FINISH_ALL_REDUCE, START_ALL_REDUCE
from wingrad.ops.joining import CAT, SPLIT
from wingrad.ops.movement import EXPAND, PERMUTE, RESHAPE
from wingrad.ops.sizes import replaced
from wingrad.ops.slicing import SLICE, SLICE_PUT, UNSLICE, Key, numpy_key

for _op in (BARRIER, CLONE, PERMUTE, RESHAPE, SLICE, TRANSFER):
    implements(_op)(_op.reference)

for _op in (ALL_REDUCE, START_ALL_REDUCE, FINISH_ALL_REDUCE):  # the group knows NCCL
    implements(_op)(_op.reference)

implements(EXPAND)(GpuArray.broadcast_to)


def _parts(x: GpuArray, axis: int, sizes: Iterable[int]) -> Iterator[GpuArray]:
    return (x.along(axis, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0)))


@implements(SPLIT)
def _split(x: GpuArray, *, axis: int, sizes: Shape) -> list[GpuArray]:
    return list(_parts(x, axis, sizes))


@implements(CAT)
def _cat(*pieces: GpuArray, axis: int) -> GpuArray:
    sizes = [piece.shape[axis] for piece in pieces]
    shape = replaced(pieces[0].shape, axis, sum(sizes))
    result = pieces[0].new(layouts.like(shape, *(piece.layout for piece in pieces)))
    for part, piece in zip(_parts(result, axis, sizes), pieces, strict=True):
        part.assign(piece)
    return result


@implements(SLICE_PUT)
def _slice_put(x: GpuArray, values: GpuArray, *, key: Key) -> GpuArray:
    result: GpuArray = writable(x)
    result[numpy_key(key)].assign(values)
    return result


@implements(UNSLICE)
def _unslice(part: GpuArray, *, key: Key, shape: Shape) -> GpuArray:
    result = part.new_like(shape) if part.ndim == len(shape) else part.new(layouts.dense(shape))
    result.fill(0)[numpy_key(key)].assign(part)
    return result
