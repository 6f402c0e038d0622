"""Activation layers. All but `GLU` keep the shape of their input."""

from __future__ import annotations

import wingrad.nn.functional as F
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn.init import constant_
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.layers.wrapper import Wrapper
from wingrad.nn.module import Module
from wingrad.ops.promotion import require_tensor


class _Plain(Wrapper):
    def __init__(self) -> None:
        super().__init__()


class Sigmoid(_Plain):
    """`1 / (1 + exp(-x))`, from 0 to 1."""

    _function = staticmethod(F.sigmoid)


class LogSigmoid(_Plain):
    """`log(sigmoid(x))`, which stays finite for a very negative `x`."""

    _function = staticmethod(F.logsigmoid)


class Tanh(_Plain):
    """The hyperbolic tangent, from -1 to 1."""

    _function = staticmethod(F.tanh)


class _InPlace(Wrapper):
    _shown = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class ReLU(_InPlace):
    """`max(x, 0)`."""

    _function = staticmethod(F.relu)


class SELU(_InPlace):
    """An `ELU` that is scaled to keep a mean of 0 and a variance of 1 from layer to layer."""

    _function = staticmethod(F.selu)


class SiLU(_InPlace):
    """`x * sigmoid(x)`, also called swish."""

    _function = staticmethod(F.silu)


class Mish(_InPlace):
    """`x * tanh(softplus(x))`."""

    _function = staticmethod(F.mish)


class Hardsigmoid(_InPlace):
    """`x / 6 + 1 / 2`, clamped to the range from 0 to 1."""

    _function = staticmethod(F.hardsigmoid)


class Hardswish(_InPlace):
    """`x * hardsigmoid(x)`, a cheaper `SiLU`."""

    _function = staticmethod(F.hardswish)


class _Exponential(Wrapper):
    _shown = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha, inplace)


class ELU(_Exponential):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    _function = staticmethod(F.elu)


class CELU(_Exponential):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    _function = staticmethod(F.celu)


class LeakyReLU(Wrapper):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    _function = staticmethod(F.leaky_relu)
    _shown = ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope, inplace)


class Hardtanh(Wrapper):
    """`x` clamped to the range from `min_val` to `max_val`."""

    _function = staticmethod(F.hardtanh)
    _shown = ("min_val", "max_val", "inplace")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val, max_val, inplace)


class ReLU6(Hardtanh):
    """`x` clamped to the range from 0 to 6."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class GELU(Wrapper):
    """`x` times the normal distribution's CDF at `x`, or with "tanh" an approximation of it."""

    _function = staticmethod(F.gelu)
    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate)


class Softplus(Wrapper):
    """`log(1 + exp(beta * x)) / beta`, a smooth `ReLU`."""

    _function = staticmethod(F.softplus)
    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta, threshold)


class _AlongDim(Wrapper):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim)


class Softmax(_AlongDim):
    """Scores to probabilities that add up to 1 along `dim`, which must be given."""

    _function = staticmethod(F.softmax)


class LogSoftmax(_AlongDim):
    """Scores to log-probabilities along `dim`, which must be given."""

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
        """Set every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class Softmin(_AlongDim):
    """`Softmax` of `-x`: the smallest score along `dim` gets the largest share."""

    _function = staticmethod(F.softmin)


class Softmax2d(Module):
    """`Softmax` over the channels of each pixel of (N, C, H, W) or (C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        if require_tensor(input, "Softmax2d").ndim not in (3, 4):
            raise ShapeError(f"Softmax2d takes (N, C, H, W) or (C, H, W), not {input._spec}")
        return F.softmax(input, -3)


class Softsign(_Plain):
    """`x / (1 + |x|)`, from -1 to 1."""

    _function = staticmethod(F.softsign)


class Tanhshrink(_Plain):
    """`x - tanh(x)`."""

    _function = staticmethod(F.tanhshrink)


class _Shrink(Wrapper):
    _shown = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd)


class Hardshrink(_Shrink):
    """0 where `|x| <= lambd`, and `x` elsewhere."""

    _function = staticmethod(F.hardshrink)


class Softshrink(_Shrink):
    """`x` moved towards 0 by `lambd`, but not past it."""

    _function = staticmethod(F.softshrink)


class Threshold(Wrapper):
    """`x` where it exceeds `threshold`, and `value` elsewhere."""

    _function = staticmethod(F.threshold)
    _shown = ("threshold", "value", "inplace")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold, value, inplace)


class RReLU(Wrapper):
    """A `LeakyReLU` with a random slope for each element in training, and otherwise their mean."""

    _function = staticmethod(F.rrelu)
    _shown = ("lower", "upper", "inplace")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower, upper, inplace)

    def _settings(self) -> dict[str, object]:
        return super()._settings() | {"training": self.training}


class GLU(Wrapper):
    """Halves the size of `dim`: the first half times the sigmoid of the second."""

    _function = staticmethod(F.glu)
    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)
