"""Convolution layers and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import wingrad.nn.functional as F
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn import init
from wingrad.nn.functional.convolution import Sizes, check_ranks, deconvolve, margins, per_axis
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter
from wingrad.ops.padding import pad


class _ConvNd(Module):
    """The settings and weights of a convolution or its transpose. Subclasses define `forward`."""

    _padding_modes: ClassVar[tuple[str, ...]] = ("zeros", "reflect", "replicate", "circular")
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"groups must be positive and divide in_channels and out_channels; "
                f"{groups} does not divide both {in_channels} and {out_channels}"
            )
        if padding_mode not in self._padding_modes:
            raise ArgumentError(
                f"padding_mode must be one of {self._padding_modes}, not {padding_mode!r}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, rank = transposed, len(kernel_size)
        self.kernel_size = per_axis("kernel_size", kernel_size, rank)
        self.stride = per_axis("stride", stride, rank)
        self.dilation = per_axis("dilation", dilation, rank)
        self.output_padding = per_axis("output_padding", output_padding, rank, least=0)
        self.padding_mode = padding_mode
        self.padding: tuple[int, ...] | str
        if isinstance(padding, str) and not self.transposed:
            margins(padding, self.kernel_size, self.stride, self.dilation)  # raises if it is wrong
            self.padding = padding
        else:
            self.padding = per_axis("padding", padding, rank, least=0)

        outer, inner = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        self.weight = blank((outer, inner // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", blank((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly, within `1 / sqrt(fan_in)`."""
        init._reset_layer(self.weight, self.bias)

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `pad` takes it, with the last axis first."""
        sides = margins(self.padding, self.kernel_size, self.stride, self.dilation)
        return [size for pair in sides[::-1] for size in pair]

    def extra_repr(self) -> str:
        none, unit = (0,) * len(self.stride), (1,) * len(self.stride)
        defaults = {"kernel_size": None, "stride": None, "padding": none, "dilation": unit}
        extra = {"output_padding": none} if self.transposed else {}
        others = {"groups": 1, "bias": True, "padding_mode": "zeros"}
        changed = [
            f"{name}={self._setting(name)}"
            for name, default in {**defaults, **extra, **others}.items()
            if self._setting(name) != default
        ]
        return ", ".join([str(self.in_channels), str(self.out_channels), *changed])


class _Conv(_ConvNd):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        window = per_axis("kernel_size", kernel_size, self._rank), stride, padding, dilation
        options = *window, False, 0, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            check_ranks(f"conv{self._rank}d", self._rank, input, weight)
            input = pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """Convolution of (N, C, L) or (C, L). `padding` may also be "same" or "valid"."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution of (N, C, H, W) or (C, H, W). `padding` may also be "same" or "valid"."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution of (N, C, D, H, W) or (C, D, H, W). `padding` may also be "same" or "valid"."""

    _rank = 3


class _ConvTransposeNd(_ConvNd):
    _rank: ClassVar[int]
    _padding_modes = ("zeros",)
    _uncalled: ClassVar[tuple[str, ...]] = ("_output_padding",)
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        window = per_axis("kernel_size", kernel_size, self._rank), stride, padding, dilation
        options = *window, True, output_padding, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that a stride leaves open."""
        extra = self.output_padding if output_size is None else self._extra(input, output_size)
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return deconvolve(self._rank, input, self.weight, self.bias, *settings)

    def _extra(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        rank = self._rank
        check_ranks(f"conv_transpose{rank}d", rank, input, self.weight)
        if len(output_size) not in (rank, input.ndim):
            raise ShapeError(f"output_size needs {rank} or {input.ndim} sizes, not {output_size}")
        extra = []
        for axis in range(-rank, 0):
            stride, reach = self.stride[axis], self.dilation[axis] * (self.kernel_size[axis] - 1)
            least = (input.shape[axis] - 1) * stride - 2 * self.padding[axis] + reach + 1
            extra.append(output_size[axis] - least)
            if not 0 <= extra[-1] < stride:
                raise ShapeError(
                    f"output_size {tuple(output_size)} is out of reach from {input._spec}: "
                    f"dimension {axis} can have a size from {least} to {least + stride - 1}"
                )
        return tuple(extra)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of Conv1d, which upsamples by `stride`."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of Conv2d, which upsamples by `stride`."""

    _rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of Conv3d, which upsamples by `stride`."""

    _rank = 3
