"""Layers that rearrange, resize or pad their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, TypeVar

import wingrad.nn.functional as F
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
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
    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim, end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return require_tensor(input, "Flatten").flatten(self.start_dim, self.end_dim)


class Unflatten(Wrapper):
    _shown = ("dim", "unflattened_size")
    _uncalled = ("_require_tuple_int",)

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim, unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return require_tensor(input, "Unflatten").unflatten(self.dim, self.unflattened_size)


class PixelShuffle(Wrapper):
    _function = staticmethod(F.pixel_shuffle)
    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor)


class Upsample(Wrapper):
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
    _shown = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    _sides = 2


class ConstantPad2d(_ConstantPad):
    _sides = 4


class ConstantPad3d(_ConstantPad):
    _sides = 6


class ZeroPad1d(_Pad):
    _sides = 2


class ZeroPad2d(_Pad):
    _sides = 4


class ZeroPad3d(_Pad):
    _sides = 6


class ReflectionPad1d(_Pad):
    _sides, _mode = 2, "reflect"


class ReflectionPad2d(_Pad):
    _sides, _mode = 4, "reflect"


class ReflectionPad3d(_Pad):
    _sides, _mode = 6, "reflect"


class ReplicationPad1d(_Pad):
    _sides, _mode = 2, "replicate"


class ReplicationPad2d(_Pad):
    _sides, _mode = 4, "replicate"


class ReplicationPad3d(_Pad):
    _sides, _mode = 6, "replicate"


class CircularPad1d(_Pad):
    _sides, _mode = 2, "circular"
    _uncalled = ("_check_input_dim",)


class CircularPad2d(_Pad):
    _sides, _mode = 4, "circular"
    _uncalled = ("_check_input_dim",)


class CircularPad3d(_Pad):
    _sides, _mode = 6, "circular"
    _uncalled = ("_check_input_dim",)
