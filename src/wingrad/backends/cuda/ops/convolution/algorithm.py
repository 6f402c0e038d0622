"""What each way to convolve provides."""

from __future__ import annotations

from abc import ABC, abstractmethod

from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.ops.epilogue import Epilogue
from wingrad.backends.cuda.ops.images import window
from wingrad.core.spec import Shape
from wingrad.ops.convolution import Geometry

WORKSPACE_BYTES = 512 << 20  # larger convolutions go in pieces


def items_in_a_piece(bytes_each: int) -> int:
    return max(WORKSPACE_BYTES // bytes_each, 1)


class Algorithm(ABC):
    """`x` is a convolution's input, and `y` its output or the gradient of that.

    No array is empty, and all are of float32 or all of float64. Results are channels-last.
    """

    name: str

    def __init__(self, geometry: Geometry, kernel: Shape) -> None:
        self.geometry, self.kernel = geometry, kernel
        self.window = window(kernel, geometry.stride, geometry.padding, geometry.dilation)

    @abstractmethod
    def pack(self, weight: GpuArray, *, is_transposed: bool) -> GpuArray:
        """The weight in the form that `convolve`, or else `transpose`, reads."""

    @abstractmethod
    def convolve(
        self, x: GpuArray, weight: GpuArray, packed: GpuArray, y: GpuArray, epilogue: Epilogue
    ) -> None:
        """Write `y`."""

    @abstractmethod
    def transpose(
        self, y: GpuArray, weight: GpuArray, packed: GpuArray, x: GpuArray, epilogue: Epilogue
    ) -> None:
        """Write `x`."""

    @abstractmethod
    def weight_gradient(self, x: GpuArray, y: GpuArray) -> GpuArray: ...
