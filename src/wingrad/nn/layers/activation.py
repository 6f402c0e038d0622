"""Activation layers, and dropout."""

from __future__ import annotations

import wingrad.nn.functional as F
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.nn.functional.dropping import check_probability
from wingrad.nn.init import constant_
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.layers.wrapper import Wrapper
from wingrad.nn.module import Module


class _Plain(Wrapper):
    def __init__(self) -> None:
        super().__init__()


class Sigmoid(_Plain):
    _function = staticmethod(F.sigmoid)


class LogSigmoid(_Plain):
    _function = staticmethod(F.logsigmoid)


class Tanh(_Plain):
    _function = staticmethod(F.tanh)


class _InPlace(Wrapper):
    _shown = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class ReLU(_InPlace):
    _function = staticmethod(F.relu)


class ReLU6(_InPlace):
    _function = staticmethod(F.relu6)


class SELU(_InPlace):
    _function = staticmethod(F.selu)


class SiLU(_InPlace):
    _function = staticmethod(F.silu)


class Mish(_InPlace):
    _function = staticmethod(F.mish)


class Hardsigmoid(_InPlace):
    _function = staticmethod(F.hardsigmoid)


class Hardswish(_InPlace):
    _function = staticmethod(F.hardswish)


class _Exponential(Wrapper):
    _shown = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha, inplace)


class ELU(_Exponential):
    _function = staticmethod(F.elu)


class CELU(_Exponential):
    _function = staticmethod(F.celu)


class LeakyReLU(Wrapper):
    _function = staticmethod(F.leaky_relu)
    _shown = ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope, inplace)


class Hardtanh(Wrapper):
    _function = staticmethod(F.hardtanh)
    _shown = ("min_val", "max_val", "inplace")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val, max_val, inplace)


class GELU(Wrapper):
    _function = staticmethod(F.gelu)
    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate)


class Softplus(Wrapper):
    _function = staticmethod(F.softplus)
    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta, threshold)


class _AlongDim(Wrapper):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim)


class Softmax(_AlongDim):
    _function = staticmethod(F.softmax)


class LogSoftmax(_AlongDim):
    _function = staticmethod(F.log_softmax)


class PReLU(Module):
    """A leaky ReLU that learns its slope: one for all channels, or one for each."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class _Dropout(Wrapper):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability(p)
        super().__init__(p, inplace)

    def _settings(self) -> dict[str, object]:
        return super()._settings() | {"training": self.training}


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p` and scales the others up."""

    _function = staticmethod(F.dropout)


class Dropout1d(_Dropout):
    """Dropout of whole channels of (N, C, L) or (C, L)."""

    _function = staticmethod(F.dropout1d)


class Dropout2d(_Dropout):
    """Dropout of whole channels of (N, C, H, W)."""

    _function = staticmethod(F.dropout2d)


class Dropout3d(_Dropout):
    """Dropout of whole channels of (N, C, D, H, W)."""

    _function = staticmethod(F.dropout3d)
