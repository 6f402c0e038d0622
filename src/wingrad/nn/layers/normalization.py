"""Group, layer, RMS and local response normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import wingrad.nn.functional as F
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.nn import init
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.layers.wrapper import Wrapper
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter


class _Norm(Module):
    """A normalisation with an optional scale and shift."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        shape: Shape,
        eps: float,
        affine: bool,
        bias: bool,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.register_parameter("weight", blank(shape, device, dtype) if affine else None)
        self.register_parameter("bias", blank(shape, device, dtype) if affine and bias else None)

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """Normalises over the last dimensions, whose sizes `normalized_shape` gives."""

    _shown_first = ("normalized_shape",)
    _shown = ("eps", "elementwise_affine", "bias")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, eps, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last dimensions, which `normalized_shape` gives."""

    _shown_first = ("normalized_shape",)
    _shown = ("eps", "elementwise_affine")

    weight: Parameter | None

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shape = _as_shape(normalized_shape)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        weight = blank(shape, device, dtype) if elementwise_affine else None
        self.register_parameter("weight", weight)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to 1."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


def _as_shape(sizes: int | Sequence[int]) -> Shape:
    return tuple(map(int, sizes if isinstance(sizes, Sequence) else [sizes]))


class GroupNorm(_Norm):
    """Normalises each sample of (N, C, ...) over each of `num_groups` groups of channels."""

    _shown_first = ("num_groups", "num_channels")
    _shown = ("eps", "affine", "bias")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"num_groups {num_groups} must divide num_channels {num_channels}")
        super().__init__((num_channels,), eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(Wrapper):
    """Damps each value of (N, C, ...) by the squares of the `size` channels around it."""

    _function = staticmethod(F.local_response_norm)
    _shown = ("size", "alpha", "beta", "k")

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size, alpha, beta, k)
