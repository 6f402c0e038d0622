"""Convolution with a kernel for each channel. See kernels/depthwise.cu."""

from __future__ import annotations

from math import prod

import numpy as np

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import SUM
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.convolution.algorithm import Algorithm
from wingrad.backends.cuda.ops.epilogue import Epilogue
from wingrad.backends.cuda.ops.images import images

_ENOUGH_THREADS = 1 << 18
_LEAST_RUN = 16  # pixels that one thread sums over


class Depthwise(Algorithm):
    name = "depthwise"

    def pack(self, weight: GpuArray, *, is_transposed: bool) -> GpuArray:
        """Neighbouring threads read the same tap of neighbouring channels."""
        return weight.move_axis(0, -1).contiguous().move_axis(-1, 0)

    def convolve(
        self, x: GpuArray, weight: GpuArray, packed: GpuArray, y: GpuArray, epilogue: Epilogue
    ) -> None:
        self._launch("convolve", x, packed, y, epilogue)

    def transpose(
        self, y: GpuArray, weight: GpuArray, packed: GpuArray, x: GpuArray, epilogue: Epilogue
    ) -> None:
        self._launch("transpose", y, packed, x, epilogue)

    def _launch(
        self, name: str, given: GpuArray, packed: GpuArray, result: GpuArray, epilogue: Epilogue
    ) -> None:
        arguments = images(given), images(packed), self.window, images(result), epilogue.words
        result.gpu.launch(epilogue.source("depthwise.cu", result), name, result.size, *arguments)

    def weight_gradient(self, x: GpuArray, y: GpuArray) -> GpuArray:
        channels, pixels = y.shape[1], y.size // y.shape[1]
        run = max(pixels * channels * prod(self.kernel) // _ENOUGH_THREADS, _LEAST_RUN)
        shares = x.new(
            layouts.channels_last((-(-pixels // run), channels, *self.kernel)), np.float64
        )
        arguments = images(x), images(y), self.window, run, images(shares)
        source = Epilogue().source("depthwise.cu", x)
        x.gpu.launch(source, "weight_gradient", shares.size, *arguments)
        total = shares[:1].new_like(dtype=x.dtype)
        SUM((0,), x=shares, y=Out(total))
        return total.move_axis(0, 1)
