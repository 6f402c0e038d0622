"""Layers that pad the last one, two or three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.nn.functional.convolution import Sizes
from wingrad.nn.module import Module


class _Pad(Module):
    """Takes one size for all sides, or (left, right), then any (top, bottom) and (front, back)."""

    _shown: ClassVar[tuple[str, ...]] = ("padding",)
    _sides: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * self._sides
        if len(self.padding) % 2:
            raise ArgumentError(f"padding takes one size or {self._sides}, not {padding}")

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _shown: ClassVar[tuple[str, ...]] = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pads (..., W) with `value`, by (left, right)."""

    _sides = 2


class ConstantPad2d(_ConstantPad):
    """Pads (..., H, W) with `value`, by (left, right, top, bottom)."""

    _sides = 4


class ConstantPad3d(_ConstantPad):
    """Pads (..., D, H, W) with `value`, by (left, right, top, bottom, front, back)."""

    _sides = 6


class _ZeroPad(_ConstantPad):
    _shown = ("padding",)

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)


class ZeroPad1d(_ZeroPad, ConstantPad1d):
    """Pads (..., W) with zeros, by (left, right)."""


class ZeroPad2d(_ZeroPad, ConstantPad2d):
    """Pads (..., H, W) with zeros, by (left, right, top, bottom)."""


class ZeroPad3d(_ZeroPad, ConstantPad3d):
    """Pads (..., D, H, W) with zeros, by (left, right, top, bottom, front, back)."""


class ReflectionPad1d(_Pad):
    """Pads (..., W) with its mirror image, by (left, right)."""

    _sides, _mode = 2, "reflect"


class ReflectionPad2d(_Pad):
    """Pads (..., H, W) with its mirror image, by (left, right, top, bottom)."""

    _sides, _mode = 4, "reflect"


class ReflectionPad3d(_Pad):
    """Pads (..., D, H, W) with its mirror image, by (left, right, top, bottom, front, back)."""

    _sides, _mode = 6, "reflect"


class ReplicationPad1d(_Pad):
    """Pads (..., W) with copies of its edges, by (left, right)."""

    _sides, _mode = 2, "replicate"


class ReplicationPad2d(_Pad):
    """Pads (..., H, W) with copies of its edges, by (left, right, top, bottom)."""

    _sides, _mode = 4, "replicate"


class ReplicationPad3d(_Pad):
    """Pads (..., D, H, W) with copies of its edges, by (left, right, top, bottom, front, back)."""

    _sides, _mode = 6, "replicate"


class CircularPad1d(_Pad):
    """Pads (..., W) with its other end, by (left, right)."""

    _sides, _mode = 2, "circular"
    _uncalled = ("_check_input_dim",)


class CircularPad2d(_Pad):
    """Pads (..., H, W) with its other end, by (left, right, top, bottom)."""

    _sides, _mode = 4, "circular"
    _uncalled = ("_check_input_dim",)


class CircularPad3d(_Pad):
    """Pads (..., D, H, W) with its other end, by (left, right, top, bottom, front, back)."""

    _sides, _mode = 6, "circular"
    _uncalled = ("_check_input_dim",)
