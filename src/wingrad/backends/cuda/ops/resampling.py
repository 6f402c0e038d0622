"""Resizing and padding. Along an axis each is a sparse matrix, and its gradient the transpose."""

from __future__ import annotations

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from wingrad.backends.cuda import maps
from wingrad.backends.cuda.arrays import GpuArray, upload
from wingrad.backends.cuda.gpu import gpu_at
from wingrad.backends.cuda.operands import Cursor, Out, Table
from wingrad.core.op import Kernel
from wingrad.core.spec import Shape, Spec
from wingrad.ops.padding import PAD, PAD_GRAD, Padding, interior_of
from wingrad.ops.resize import RESIZE, RESIZE_GRAD, Entries, Sampling, matrix_for
from wingrad.ops.sizes import replaced

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Matrix(NamedTuple):
    """In compressed rows, for one axis of an array."""

    axis: int
    starts: GpuArray
    columns: GpuArray
    weights: GpuArray

    @classmethod
    def of(cls, x: Spec, axis: int, rows: int, entries: Entries) -> _Matrix:
        starts = np.searchsorted(entries.rows, np.arange(rows + 1))
        arrays = starts.reshape(-1, *[1] * (x.ndim - axis - 1)), entries.columns, entries.weights
        return cls(axis, *(upload(array, gpu_at(x.device)) for array in arrays))

    def times(self, x: GpuArray) -> GpuArray:
        x.gpu.keep_for_replay(self)
        y = x.new_like(replaced(x.shape, self.axis, self.starts.shape[0] - 1))
        if not x.size:
            return y.fill(0)
        maps.run(
            "y = sparse_product(line, stride, begin, end, columns, weights);",
            "lines.cuh",
            y=Out(y),
            line=Cursor(x.along(self.axis, slice(1))),
            stride=x.strides[self.axis],
            begin=self.starts[:-1],
            end=self.starts[1:],
            columns=Table(self.columns),
            weights=Table(self.weights),
        )
        return y


def _multiply(matrices: list[_Matrix], x: GpuArray) -> GpuArray:
    if not matrices:
        return x.copy("K")
    result = x.astype(x.wide_dtype) if x.dtype.kind == "f" else x
    for matrix in matrices:
        result = matrix.times(result)
    return result.astype(x.dtype)


def _resize(transposed: bool, x: Spec, *, size: Shape, sampling: Sampling) -> Kernel:
    first = x.ndim - len(size)
    matrices = [
        _Matrix.of(x, first + axis, new, entries)
        for axis, (old, new) in enumerate(zip(x.shape[first:], size, strict=True))
        if (entries := matrix_for(axis, old, new, sampling, transposed))
    ]
    return partial(_multiply, matrices)


RESIZE.kernel("cuda")(partial(_resize, False))
RESIZE_GRAD.kernel("cuda")(partial(_resize, True))


def _sources(size: int, amounts: tuple[int, int], mode: str) -> np.ndarray:
    """The entry that each place of a padded axis holds."""
    return np.pad(np.arange(size), amounts, _NUMPY_MODES[mode])  # type: ignore[call-overload, no-any-return]


def _surround(x: GpuArray, *, padding: Padding, value: float) -> GpuArray:
    y = x.new_like(tuple(sum(pair, size) for size, pair in zip(x.shape, padding, strict=True)))
    y.fill(value)[interior_of(y.shape, padding)].assign(x)
    return y


@PAD.kernel("cuda")
def _pad(x: Spec, *, padding: Padding, mode: str, value: float) -> Kernel:
    if mode == "constant":
        return partial(_surround, padding=padding, value=value)
    matrices = []
    for axis, amounts in enumerate(padding):
        if any(amounts):
            sources = _sources(x.shape[axis], amounts, mode)
            entries = Entries(np.arange(sources.size), sources, np.ones(sources.size))
            matrices.append(_Matrix.of(x, axis, sources.size, entries))
    return partial(_multiply, matrices)


@PAD_GRAD.kernel("cuda")
def _pad_grad(grad: Spec, *, padding: Padding, mode: str) -> Kernel:
    if mode == "constant":
        return itemgetter(interior_of(grad.shape, padding))
    matrices = []
    for axis, amounts in enumerate(padding):
        if any(amounts):
            size = grad.shape[axis] - sum(amounts)
            sources = _sources(size, amounts, mode)
            places = np.argsort(sources, stable=True)
            entries = Entries(sources[places], places, np.ones(places.size))
            matrices.append(_Matrix.of(grad, axis, size, entries))
    return partial(_multiply, matrices)
