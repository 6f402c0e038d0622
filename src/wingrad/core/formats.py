"""The names by which PyTorch's programs ask for an order of axes in memory."""

from __future__ import annotations

from enum import Enum

from wingrad.core.spec import Shape
from wingrad.core.strides import Strides, of_elementwise, permuted
from wingrad.errors import ArgumentError, ShapeError


class MemoryFormat(Enum):
    """An order of axes in memory. Kernels choose their own, so it changes no value and no speed.

    It decides what `stride` and `is_contiguous` report, and whether `reshape` gives a view.
    """

    contiguous_format = "row-major"
    channels_last = 4
    channels_last_3d = 5
    preserve_format = "that of the input"

    def __repr__(self) -> str:
        return f"wingrad.{self.name}"


class Layout(Enum):
    """How a tensor stores its elements. All are `strided`; none is sparse."""

    strided = "strided"

    def __repr__(self) -> str:
        return f"wingrad.{self.name}"


def strides_in(memory_format: MemoryFormat, shape: Shape, own: Strides) -> Strides:
    """Those of a new tensor in this format, which is made from one with the strides `own`."""
    if not isinstance(memory_format, MemoryFormat):
        raise ArgumentError(f"expected a memory format, not {memory_format!r}")
    if memory_format is MemoryFormat.preserve_format:
        return own and of_elementwise(shape, (shape, own))
    if memory_format is MemoryFormat.contiguous_format:
        return None
    if (rank := len(shape)) != memory_format.value:
        raise ShapeError(f"{memory_format!r} needs {memory_format.value} dimensions, not {shape}")
    return permuted((shape[0], *shape[2:], shape[1]), None, (0, rank - 1, *range(1, rank - 1)))


def lies_in(memory_format: MemoryFormat, shape: Shape, own: Strides) -> bool:
    """Whether a tensor with the strides `own` has this format already, without gaps."""
    if memory_format in (MemoryFormat.contiguous_format, MemoryFormat.preserve_format):
        return own is None
    if isinstance(memory_format, MemoryFormat) and len(shape) != memory_format.value:
        return False
    strides_in(memory_format, shape, own)  # which refuses anything else
    return permuted(shape, own, (0, *range(2, len(shape)), 1)) is None
