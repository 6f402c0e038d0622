"""Winograd's algorithm: a transform, one matrix product for each point of a tile, a transform.

See kernels/tile.cuh, winograd_operands.cu and winograd_results.cu.
"""

from __future__ import annotations

from typing import NamedTuple

from wingrad.backends.cuda import blas, layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.ops.convolution.algorithm import Algorithm, items_in_a_piece
from wingrad.backends.cuda.ops.epilogue import Epilogue
from wingrad.backends.cuda.ops.images import Words, images, point
from wingrad.backends.cuda.sources import from_file
from wingrad.core.spec import Shape
from wingrad.ops.convolution import Geometry
from wingrad.winograd.tiles import Tile

_NO_PADDING = (0, 0, 0)


class _Tiles(NamedTuple):
    """`number` tiles from `first` on, of a batch whose images have `down` by `across` each."""

    first: int
    number: int
    down: int = 1
    across: int = 1


def _flipped(weight: GpuArray) -> GpuArray:
    """The weight whose convolution is the transpose of that of `weight`."""
    backwards = [slice(None, None, -1)] * (weight.ndim - 2)
    return weight.move_axis(0, 1)[(slice(None), slice(None), *backwards)]


class Winograd(Algorithm):
    def __init__(self, geometry: Geometry, kernel: Shape, tile: Tile, tf32: bool) -> None:
        super().__init__(geometry, kernel)
        self.name, self._tile, self._tf32 = str(tile), tile, tf32
        before = [pair[0] for pair in geometry.padding]
        self._padding = point(before, 0)
        self._flipped_padding = point([k - 1 - p for k, p in zip(kernel, before, strict=True)], 0)
        axes = zip("HW", tile.outputs, tile.taps, strict=True)
        self._axes = {name: f"F{outputs}_{taps}" for name, outputs, taps in axes}

    def pack(self, weight: GpuArray, *, is_transposed: bool) -> GpuArray:
        """(points, outputs, inputs)"""
        weight = _flipped(weight) if is_transposed else weight
        return self._transform("weights", weight, _NO_PADDING, _Tiles(0, weight.shape[0]))

    def convolve(
        self, x: GpuArray, weight: GpuArray, packed: GpuArray, y: GpuArray, epilogue: Epilogue
    ) -> None:
        self._correlate(x, weight, packed, y, epilogue, is_transposed=False)

    def transpose(
        self, y: GpuArray, weight: GpuArray, packed: GpuArray, x: GpuArray, epilogue: Epilogue
    ) -> None:
        self._correlate(y, _flipped(weight), packed, x, epilogue, is_transposed=True)

    def _correlate(
        self,
        x: GpuArray,
        weight: GpuArray,
        packed: GpuArray,
        y: GpuArray,
        epilogue: Epilogue,
        is_transposed: bool,
    ) -> None:
        padding = self._flipped_padding if is_transposed else self._padding
        x, source = x.channels_last(), epilogue.source("winograd_results.cu", y, **self._axes)
        tiles, most = self._tiles_of(y), self._tiles_in_a_piece(x, y)
        for first in range(0, tiles.number, most):
            some = tiles._replace(first=first, number=min(most, tiles.number - first))
            inputs = self._transform("inputs", x, padding, some)
            sums = blas.product(inputs, blas.transposed(packed), tf32=self._tf32)
            y.gpu.launch(
                *(source, "transform_outputs", some.number * y.shape[1]),
                *(sums.address, some, images(y), epilogue.words),
                *(images(x), images(weight), padding, int(is_transposed)),
            )
            del inputs, sums  # the next piece takes their memory

    def weight_gradient(self, x: GpuArray, y: GpuArray) -> GpuArray:
        """`Gᵀ[Σ (A dY Aᵀ) ⊙ (Bᵀ d B)]G`, where the sum over tiles is the matrix product."""
        x, y, total = x.channels_last(), y.channels_last(), None
        tiles, outputs, inputs = self._tiles_of(y), y.shape[1], x.shape[1]
        most = min(self._tiles_in_a_piece(x, y), tiles.number)
        # Equal runs are one batch of products. The last may end in tiles of zeros.
        runs = blas.runs_for(most, outputs, inputs)
        run = -(-most // runs)
        for first in range(0, tiles.number, runs * run):
            used = min(runs, -(-(tiles.number - first) // run))
            some = tiles._replace(first=first, number=used * run)
            total = blas.sum_over_rows(
                self._transform("gradients", y, _NO_PADDING, some),
                self._transform("inputs", x, self._padding, some),
                used,
                total,
                tf32=self._tf32,
            )
        assert total is not None
        result = x.new(layouts.channels_last((outputs, inputs, *self.kernel)))
        x.gpu.launch(
            Epilogue().source("winograd_results.cu", x, **self._axes),
            *("transform_weight_gradients", outputs * inputs),
            *(total.address, _Tiles(0, outputs), images(result)),
            *(images(x), images(y), self._padding),
        )
        return result

    def _tiles_of(self, y: GpuArray) -> _Tiles:
        sizes = zip(point(y.shape[2:], 1)[1:], self._tile.outputs, strict=True)
        down, across = (-(-size // outputs) for size, outputs in sizes)
        return _Tiles(0, y.shape[0] * down * across, down, across)

    def _tiles_in_a_piece(self, x: GpuArray, y: GpuArray) -> int:
        return items_in_a_piece(self._tile.points * (x.shape[1] + y.shape[1]) * x.dtype.itemsize)

    def _transform(self, what: str, x: GpuArray, padding: Words, tiles: _Tiles) -> GpuArray:
        """(points, tiles, channels)"""
        points = x.new(layouts.dense((self._tile.points, tiles.number, x.shape[1])))
        source, items = from_file("winograd_operands.cu", **self._axes), tiles.number * x.shape[1]
        x.gpu.launch(source, f"transform_{what}", items, images(x), padding, tiles, points.address)
        return points
