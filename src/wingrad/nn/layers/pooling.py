"""Pooling layers. Each takes a batch (N, C, ...) or one sample (C, ...)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.nn.functional.convolution import Sizes
from wingrad.nn.layers.wrapper import Wrapper
from wingrad.ops.sizes import as_sizes, size_per_axis


class _MaxPoolNd(Wrapper):
    _shown = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, padding, dilation, return_indices, ceil_mode)


class MaxPool1d(_MaxPoolNd):
    """The maximum of each window of (N, C, L); with `return_indices`, also where it is."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPoolNd):
    """The maximum of each window of (N, C, H, W); with `return_indices`, also where it is."""

    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPoolNd):
    """The maximum of each window of (N, C, D, H, W); with `return_indices`, also where it is."""

    _function = staticmethod(F.max_pool3d)


class AvgPool1d(Wrapper):
    """The mean of each window of (N, C, L). The stride is by default the window's size."""

    _function = staticmethod(F.avg_pool1d)
    _shown = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding
        super().__init__(*map(as_sizes, window), ceil_mode, count_include_pad)


class _AvgPoolNd(Wrapper):
    _shown = (*AvgPool1d._shown, "divisor_override")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding
        super().__init__(*window, ceil_mode, count_include_pad, divisor_override)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window of (N, C, H, W). The stride is by default the window's size."""

    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPoolNd):
    """The mean of each window of (N, C, D, H, W). The stride is by default the window's size."""

    _function = staticmethod(F.avg_pool3d)


class _AdaptiveAvgPoolNd(Wrapper):
    _shown = ("output_size",)

    def __init__(self, output_size: int | tuple[int | None, ...]) -> None:
        super().__init__(output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """(N, C, L) to (N, C, *output_size), by the means of windows that cover it."""

    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """(N, C, H, W) to (N, C, *output_size), by the means of windows that cover it."""

    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """(N, C, D, H, W) to (N, C, *output_size), by the means of windows that cover it."""

    _function = staticmethod(F.adaptive_avg_pool3d)


class _AdaptiveMaxPoolNd(Wrapper):
    _shown = ("output_size", "return_indices")

    def __init__(
        self, output_size: int | tuple[int | None, ...], return_indices: bool = False
    ) -> None:
        super().__init__(output_size, return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """(N, C, L) to (N, C, *output_size), by the maxima of windows that cover it."""

    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """(N, C, H, W) to (N, C, *output_size), by the maxima of windows that cover it."""

    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """(N, C, D, H, W) to (N, C, *output_size), by the maxima of windows that cover it."""

    _function = staticmethod(F.adaptive_max_pool3d)


class _LPPoolNd(Wrapper):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(norm_type, kernel_size, stride, ceil_mode)


class LPPool1d(_LPPoolNd):
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of (N, C, L)."""

    _function = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPoolNd):
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of (N, C, H, W)."""

    _function = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPoolNd):
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of (N, C, D, H, W)."""

    _function = staticmethod(F.lp_pool3d)


class _MaxUnpoolNd(Wrapper):
    _shown = ("kernel_size", "stride", "padding")
    _rank: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding
        super().__init__(*map(size_per_axis, self._shown, window, [self._rank] * 3))

    def forward(  # type: ignore[override]
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Any:
        return type(self)._function(input, indices, **self._settings(), output_size=output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the maxima (N, C, L) of `MaxPool1d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool1d)
    _rank = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the maxima (N, C, H, W) of `MaxPool2d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool2d)
    _rank = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the maxima (N, C, D, H, W) of `MaxPool3d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool3d)
    _rank = 3


class _FractionalMaxPoolNd(Wrapper):
    _shown = ("kernel_size", "output_size", "output_ratio", "return_indices")
    _rank: int

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        given = kernel_size, output_size, output_ratio
        spread = (x if isinstance(x, Sequence | None) else (x,) * self._rank for x in given)
        super().__init__(*spread, return_indices)
        self.register_buffer("_random_samples", _random_samples)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"_random_samples": self._random_samples}


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Shrinks (N, C, H, W) by any ratio, with the maxima of windows at random steps."""

    _function = staticmethod(F.fractional_max_pool2d)
    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Shrinks (N, C, D, H, W) by any ratio, with the maxima of windows at random steps."""

    _function = staticmethod(F.fractional_max_pool3d)
    _rank = 3
