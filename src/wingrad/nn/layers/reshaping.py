"""Layers that rearrange or resize their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.nn.functional.convolution import Sizes
from wingrad.nn.layers.wrapper import Wrapper
from wingrad.nn.module import Module
from wingrad.ops.promotion import require_tensor

_Any = TypeVar("_Any")


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def forward(self, input: _Any) -> _Any:
        return input


class Flatten(Wrapper):
    """Joins the dimensions from `start_dim` to `end_dim`: by default (N, ...) to (N, features)."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim, end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return require_tensor(input, "Flatten").flatten(self.start_dim, self.end_dim)


class Unflatten(Wrapper):
    """Splits the dimension `dim` into `unflattened_size`."""

    _shown = ("dim", "unflattened_size")
    _uncalled = ("_require_tuple_int",)

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim, unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return require_tensor(input, "Unflatten").unflatten(self.dim, self.unflattened_size)


class PixelShuffle(Wrapper):
    """(..., C * r * r, H, W) to (..., C, H * r, W * r), where r is `upscale_factor`."""

    _function = staticmethod(F.pixel_shuffle)
    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor)


class Upsample(Wrapper):
    """Resizes the dimensions after (N, C) to `size`, or by `scale_factor`. See `F.interpolate`."""

    _function = staticmethod(F.interpolate)
    _shown = ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(size, scale_factor, mode, align_corners, recompute_scale_factor)


class UpsamplingNearest2d(Upsample):
    """`Upsample` of (N, C, H, W) in the mode "nearest"."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` of (N, C, H, W) in the mode "bilinear", with `align_corners=True`."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelUnshuffle(Wrapper):
    """(..., C, H * r, W * r) to (..., C * r * r, H, W), where r is `downscale_factor`."""

    _function = staticmethod(F.pixel_unshuffle)
    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor)


class ChannelShuffle(Wrapper):
    """Interleaves the `groups` equal blocks of the channels of (N, C, ...)."""

    _function = staticmethod(F.channel_shuffle)
    _shown = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__(groups)


class Unfold(Wrapper):
    """The patches of (N, C, H, W), as columns (N, C * prod(kernel_size), patches)."""

    _function = staticmethod(F.unfold)
    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)


class Fold(Wrapper):
    """The columns of `Unfold` back into (N, C, *output_size). Overlapping patches add up."""

    _function = staticmethod(F.fold)
    _shown = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(output_size, kernel_size, dilation, padding, stride)
