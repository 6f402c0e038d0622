"""Any convolution, as a product with a matrix of the input's windows. See kernels/columns.cu."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from wingrad.backends.cuda import blas, layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.ops.convolution.algorithm import Algorithm, items_in_a_piece
from wingrad.backends.cuda.ops.epilogue import Epilogue
from wingrad.backends.cuda.ops.images import Words, images
from wingrad.core.spec import Shape
from wingrad.ops.convolution import Geometry

_FEW_CHANNELS = 8  # too few for a warp's writes to coalesce along them


class Columns(Algorithm):
    name = "direct"

    def __init__(self, geometry: Geometry, kernel: Shape, tf32: bool) -> None:
        super().__init__(geometry, kernel)
        self._tf32, self._groups, self._taps = tf32, geometry.groups, prod(kernel)
        has_padding = any(map(any, geometry.padding))
        self._windows_are_pixels = {*kernel, *geometry.stride} == {1} and not has_padding

    def pack(self, weight: GpuArray, *, is_transposed: bool) -> GpuArray:
        """(groups, outputs of a group, taps and inputs of a group)"""
        shape = (self._groups, weight.shape[0] // self._groups, prod(weight.shape[1:]))
        return weight.move_axis(1, -1).contiguous().reshape(shape)

    def convolve(
        self, x: GpuArray, weight: GpuArray, packed: GpuArray, y: GpuArray, epilogue: Epilogue
    ) -> None:
        outputs = self._pixels(y)
        for rows, windows in self._windows(x, y):
            blas.multiply(windows, blas.transposed(packed), outputs[:, rows], tf32=self._tf32)
        epilogue.apply(y)

    def transpose(
        self, y: GpuArray, weight: GpuArray, packed: GpuArray, x: GpuArray, epilogue: Epilogue
    ) -> None:
        if self._windows_are_pixels and x.shape[2:] == y.shape[2:]:
            blas.multiply(self._pixels(y), packed, self._pixels(x), tf32=self._tf32)
            epilogue.apply(x)
            return
        # Each piece passes over all of its x, so pieces are whole images where those fit.
        most = self._rows_in_a_piece(x)
        step = max(most // prod(y.shape[2:]), 1)
        for start in range(0, x.shape[0], step):
            some = slice(start, start + step)
            self._spread(y[some], packed, x[some], epilogue.for_images(some), most)

    def _spread(
        self, y: GpuArray, packed: GpuArray, x: GpuArray, epilogue: Epilogue, most: int
    ) -> None:
        outputs = self._pixels(y)
        for first in range(0, outputs.shape[1], most):
            windows = blas.product(outputs[:, first : first + most], packed, tf32=self._tf32)
            finish = epilogue if first + most >= outputs.shape[1] else Epilogue()
            arguments = self._words(windows, first), images(y), self.window, images(x), first
            x.gpu.launch(
                finish.source("columns.cu", x), "fold_back", x.size, *arguments, finish.words
            )

    def weight_gradient(self, x: GpuArray, y: GpuArray) -> GpuArray:
        outputs, total = self._pixels(y), None
        for rows, windows in self._windows(x, y):
            runs = blas.runs_for(windows.shape[1], outputs.shape[2], windows.shape[2])
            total = blas.sum_over_rows(outputs[:, rows], windows, runs, total, tf32=self._tf32)
        assert total is not None
        shape = (y.shape[1], *self.kernel, x.shape[1] // self._groups)
        return total.reshape(shape).move_axis(-1, 1)

    def _pixels(self, x: GpuArray) -> GpuArray:
        """(groups, pixels, channels of a group), which for a channels-last `x` is a view."""
        shape = (x.size // x.shape[1], self._groups, x.shape[1] // self._groups)
        return x.move_axis(1, -1).reshape(shape).transpose((1, 0, 2))

    def _rows_in_a_piece(self, x: GpuArray) -> int:
        return items_in_a_piece(self._taps * x.shape[1] * x.dtype.itemsize)

    def _windows(self, x: GpuArray, y: GpuArray) -> Iterator[tuple[slice, GpuArray]]:
        """Pieces of the matrix: some of y's pixels, and (groups, those, taps and channels).

        Each piece takes the memory of the one before.
        """
        if self._windows_are_pixels:
            yield slice(None), self._pixels(x)
            return
        pixels, channels = y.size // y.shape[1], x.shape[1] // self._groups
        most = min(self._rows_in_a_piece(x), pixels)
        order = (0, 2, 1) if channels < _FEW_CHANNELS else None
        workspace = x.new(layouts.dense((self._groups, most, self._taps * channels), order))
        source = Epilogue().source("columns.cu", x)
        for first in range(0, pixels, most):
            windows = workspace[:, : pixels - first]
            arguments = images(x), images(y), self.window, self._words(windows, first)
            x.gpu.launch(source, "unfold", windows.shape[1] * x.shape[1], *arguments)
            yield slice(first, first + most), windows

    def _words(self, windows: GpuArray, first: int) -> Words:
        (groups, rows, columns), (*outer, step) = windows.layout
        channels = columns // self._taps
        return (windows.address, groups, rows, channels, *outer, channels * step, step, first)
