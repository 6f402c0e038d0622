"""Pooling layers. Each takes a batch (N, C, ...) or one sample (C, ...)."""

from __future__ import annotations

import wingrad.nn.functional as F
from wingrad.nn.functional.convolution import Sizes
from wingrad.nn.layers.wrapper import Wrapper


class _MaxPool(Wrapper):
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


class MaxPool1d(_MaxPool):
    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool):
    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPool):
    _function = staticmethod(F.max_pool3d)


class AvgPool1d(Wrapper):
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
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class _AvgPool(Wrapper):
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


class AvgPool2d(_AvgPool):
    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPool):
    _function = staticmethod(F.avg_pool3d)


class _AdaptiveAvgPool(Wrapper):
    _shown = ("output_size",)

    def __init__(self, output_size: int | tuple[int | None, ...]) -> None:
        super().__init__(output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    _function = staticmethod(F.adaptive_avg_pool3d)


class _AdaptiveMaxPool(Wrapper):
    _shown = ("output_size", "return_indices")

    def __init__(
        self, output_size: int | tuple[int | None, ...], return_indices: bool = False
    ) -> None:
        super().__init__(output_size, return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    _function = staticmethod(F.adaptive_max_pool3d)
