"""Arithmetic as a layer, as models write it that are ready for PyTorch's quantiser."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad import pytorch
from wingrad.core.tensor import Tensor
from wingrad.nn.module import Module
from wingrad.ops.joining import cat

__all__ = ["FloatFunctional"]


class FloatFunctional(Module):
    """Plain float arithmetic. `wg.quantize` finds these operations wherever they are written."""

    def add(self, x: Tensor, y: Tensor | float) -> Tensor:
        """`x + y`."""
        return x + y

    def add_relu(self, x: Tensor, y: Tensor) -> Tensor:
        """`relu(x + y)`, which ends a residual block."""
        return (x + y).relu()

    def mul(self, x: Tensor, y: Tensor | float) -> Tensor:
        """`x * y`."""
        return x * y

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        """`x @ y`."""
        return x @ y

    def cat(self, x: Sequence[Tensor], dim: int = 0) -> Tensor:
        """The tensors, joined along `dim`."""
        return cat(x, dim)

    add_scalar, mul_scalar = add, mul


pytorch.mirror(__name__)
