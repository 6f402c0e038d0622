"""What follows a product: `activation(result + bias + residual)`. See kernels/epilogue.cuh."""

from __future__ import annotations

from typing import NamedTuple

from wingrad.backends.cuda import maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.operands import Out
from wingrad.backends.cuda.ops.activations import expression_of
from wingrad.backends.cuda.ops.images import images
from wingrad.backends.cuda.sources import from_file
from wingrad.ops.fused import Formula

_IDENTITY = "x"


def expression_for(activation: Formula | None) -> str:
    """On a GPU, the optimiser puts only a single activation into a product."""
    if activation is None:
        return _IDENTITY
    ((op, attrs, _),) = activation.steps
    return expression_of(op, **dict(attrs))


class Epilogue(NamedTuple):
    activation: str = _IDENTITY
    bias: GpuArray | None = None
    residual: GpuArray | None = None

    @property
    def words(self) -> tuple[int, ...]:
        bias = (0, 0) if self.bias is None else (self.bias.address, *self.bias.strides)
        return (*bias, *images(self.residual))

    def source(self, file: str, result: GpuArray, **definitions: str) -> str:
        """The kernels of a file that includes epilogue.cuh."""
        return from_file(file, Number=result.type, ACTIVATION=f"({self.activation})", **definitions)

    def for_images(self, chosen: slice) -> Epilogue:
        return self if self.residual is None else self._replace(residual=self.residual[chosen])

    def apply(self, y: GpuArray) -> GpuArray:
        """As a pass of its own, over a result that cuBLAS wrote."""
        terms = {"product": y}
        if self.bias is not None:
            terms["bias"] = self.bias.as_channels_of(y)
        if self.residual is not None:
            terms["residual"] = self.residual
        if len(terms) > 1 or self.activation != _IDENTITY:
            maps.run(f"const T x = {' + '.join(terms)}; y = {self.activation};", y=Out(y), **terms)
        return y
