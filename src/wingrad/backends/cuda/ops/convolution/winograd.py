"""Winograd's algorithm: a transform, one matrix product for each point of a tile, a transform.

See kernels/tile.cuh, winograd_operands.cu, winograd_windows.cu and winograd_results.cu.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from wingrad.backends.cuda import blas, layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import Fold
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.convolution.algorithm import Algorithm, items_in_a_piece
from wingrad.backends.cuda.ops.convolution.survey import Survey, survey
from wingrad.backends.cuda.ops.epilogue import Epilogue
from wingrad.backends.cuda.ops.images import Words, images, point
from wingrad.backends.cuda.sources import from_file
from wingrad.core.spec import Shape
from wingrad.ops.convolution import Geometry
from wingrad.winograd.tiles import Tile

_NO_PADDING = (0, 0, 0)
_ENERGY = Fold("float", "0", "squares * (scale * scale)", finish="y = total; doubtful = false;")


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
        """One array for all that `_parts_of` finds in it."""
        weight = _flipped(weight) if is_transposed else weight
        outputs, inputs = weight.shape[:2]
        packed = weight.new(layouts.dense(((self._tile.points * outputs + 2) * inputs + 1,)))
        points, surveyed = self._parts_of(packed, weight)
        self._launch_transform("weights", weight, _NO_PADDING, _Tiles(0, outputs), points)
        survey(weight, self._tile, surveyed)
        return packed

    def _parts_of(self, packed: GpuArray, weight: GpuArray) -> tuple[GpuArray, Survey]:
        """The transformed weight, (points, outputs, inputs), and its survey."""
        shape = (self._tile.points, *weight.shape[:2])
        size = prod(shape)
        middle = size + weight.shape[1]
        surveyed = Survey(packed[size:middle], packed[middle:-1], packed[-1:])
        return packed[:size].reshape(shape), surveyed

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
        points, surveyed = self._parts_of(packed, weight)
        for first in range(0, tiles.number, most):
            some = tiles._replace(first=first, number=min(most, tiles.number - first))
            inputs, doubtful = self._transform_and_test(x, padding, some, y, surveyed)
            sums = blas.product(inputs, blas.transposed(points), tf32=self._tf32)
            results = some.number * y.shape[1], some, doubtful.address, images(y), epilogue.words
            y.gpu.launch(source, "transform_outputs", *results, sums.address)
            operands = images(x), images(weight), padding, int(is_transposed)
            y.gpu.launch(source, "convolve_doubtful", *results, *operands)
            del inputs, doubtful, sums  # the next piece takes their memory

    def _transform_and_test(
        self, x: GpuArray, padding: Words, tiles: _Tiles, y: GpuArray, surveyed: Survey
    ) -> tuple[GpuArray, GpuArray]:
        """The transformed inputs, and whether each tile is doubtful."""
        inputs = x.new(layouts.dense((self._tile.points, tiles.number, x.shape[1])))
        squares, each = x.new(layouts.dense(inputs.shape[1:])), layouts.dense((tiles.number, 1))
        energies, doubtful = x.new(each), x.new(each, "bool")
        self._launch_transform("watched_inputs", x, padding, tiles, inputs, squares)
        scales, trusted_scales, threshold = surveyed
        _ENERGY((1,), squares=squares, scale=scales, y=Out(energies), doubtful=Out(doubtful))
        x.gpu.launch(
            from_file("winograd_windows.cu", **self._axes),
            "test_windows",
            tiles.number * prod(self._tile.outputs),
            *(images(x), padding, tiles, images(y)),
            *(array.address for array in (trusted_scales, threshold, energies, doubtful)),
        )
        return inputs, doubtful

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
        floats = self._tile.points * (x.shape[1] + y.shape[1]) + x.shape[1] + 2
        return items_in_a_piece(floats * x.dtype.itemsize)

    def _transform(self, what: str, x: GpuArray, padding: Words, tiles: _Tiles) -> GpuArray:
        """(points, tiles, channels)"""
        points = x.new(layouts.dense((self._tile.points, tiles.number, x.shape[1])))
        self._launch_transform(what, x, padding, tiles, points)
        return points

    def _launch_transform(
        self, what: str, x: GpuArray, padding: Words, tiles: _Tiles, *results: GpuArray
    ) -> None:
        source, items = from_file("winograd_operands.cu", **self._axes), tiles.number * x.shape[1]
        addresses = (result.address for result in results)
        x.gpu.launch(source, f"transform_{what}", items, images(x), padding, tiles, *addresses)
