"""The signatures of the elementwise, statistical and random methods in `compositions`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

from wingrad.core.dtype import DType
from wingrad.core.methods.arithmetic import ArithmeticMethods, Axes, Extremum, Operand

if TYPE_CHECKING:
    from wingrad.core.tensor import Tensor


class Frexp(NamedTuple):
    """The two parts of `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


class Range(NamedTuple):
    """What `aminmax` finds."""

    min: Tensor
    max: Tensor


class ValueMethods(ArithmeticMethods):
    if TYPE_CHECKING:
        # Elementwise
        def erfc(self) -> Tensor: ...
        def erfinv(self) -> Tensor: ...
        def exp2(self) -> Tensor: ...
        def sinc(self) -> Tensor: ...
        def sgn(self) -> Tensor: ...
        def signbit(self) -> Tensor: ...
        def deg2rad(self) -> Tensor: ...
        def rad2deg(self) -> Tensor: ...
        def isposinf(self) -> Tensor: ...
        def isneginf(self) -> Tensor: ...
        def positive(self) -> Tensor: ...
        def lgamma(self) -> Tensor: ...
        def digamma(self) -> Tensor: ...
        def i0(self) -> Tensor: ...
        def corrcoef(self) -> Tensor: ...
        def copysign(self, other: Operand) -> Tensor: ...
        def hypot(self, other: Operand) -> Tensor: ...
        def xlogy(self, other: Operand) -> Tensor: ...
        def logaddexp(self, other: Operand) -> Tensor: ...
        def logaddexp2(self, other: Operand) -> Tensor: ...
        def fmax(self, other: Operand) -> Tensor: ...
        def fmin(self, other: Operand) -> Tensor: ...
        def ldexp(self, other: Operand) -> Tensor: ...
        def gcd(self, other: Operand) -> Tensor: ...
        def lcm(self, other: Operand) -> Tensor: ...
        def float_power(self, exponent: Operand) -> Tensor: ...
        def heaviside(self, values: Tensor) -> Tensor: ...
        def logit(self, eps: float | None = None) -> Tensor: ...
        def polygamma(self, n: int) -> Tensor: ...
        def mvlgamma(self, p: int) -> Tensor: ...
        def frexp(self) -> Frexp: ...

        # Along axes
        def cummax(self, dim: int) -> Extremum: ...
        def cummin(self, dim: int) -> Extremum: ...
        def logcumsumexp(self, dim: int) -> Tensor: ...
        def aminmax(self, *, dim: int | None = None, keepdim: bool = False) -> Range: ...
        def nansum(
            self, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
        ) -> Tensor: ...
        def dist(self, other: Tensor, p: float = 2) -> Tensor: ...
        def renorm(self, p: float, dim: int, maxnorm: float) -> Tensor: ...
        def cov(
            self,
            *,
            correction: float = 1,
            fweights: Tensor | None = None,
            aweights: Tensor | None = None,
        ) -> Tensor: ...
        def kthvalue(self, k: int, dim: int = -1, keepdim: bool = False) -> Extremum: ...
        def mode(self, dim: int = -1, keepdim: bool = False) -> Extremum: ...
        def quantile(
            self,
            q: Tensor | float,
            dim: int | None = None,
            keepdim: bool = False,
            *,
            interpolation: str = "linear",
        ) -> Tensor: ...
        @overload
        def median(self) -> Tensor: ...
        @overload
        def median(self, dim: int, keepdim: bool = False) -> Extremum: ...
        def median(self, dim: Any = None, keepdim: bool = False) -> Any: ...

        nanmean = nansum
        nanmedian = median
        nanquantile = quantile

        # Random fills; `generator` is a wg.Generator
        def exponential_(self, lambd: float = 1.0, *, generator: object = None) -> Self: ...
        def geometric_(self, p: float, *, generator: object = None) -> Self: ...
        def cauchy_(
            self, median: float = 0.0, sigma: float = 1.0, *, generator: object = None
        ) -> Self: ...
        def log_normal_(
            self, mean: float = 1.0, std: float = 2.0, *, generator: object = None
        ) -> Self: ...
        def random_(
            self, *bounds: int | None, generator: object = None, **named: int | None
        ) -> Self: ...

        # NumPy's names
        absolute = ArithmeticMethods.abs
        arccos = ArithmeticMethods.acos
        arccosh = ArithmeticMethods.acosh
        arcsin = ArithmeticMethods.asin
        arcsinh = ArithmeticMethods.asinh
        arctan = ArithmeticMethods.atan
        arctan2 = ArithmeticMethods.atan2
        arctanh = ArithmeticMethods.atanh
        divide = ArithmeticMethods.div
        fix = ArithmeticMethods.trunc
        greater = ArithmeticMethods.gt
        greater_equal = ArithmeticMethods.ge
        less = ArithmeticMethods.lt
        less_equal = ArithmeticMethods.le
        multiply = ArithmeticMethods.mul
        negative = ArithmeticMethods.neg
        not_equal = ArithmeticMethods.ne
        subtract = ArithmeticMethods.sub

        # In place
        absolute_ = absolute
        acos_ = ArithmeticMethods.acos
        acosh_ = ArithmeticMethods.acosh
        arccos_ = arccos
        arccosh_ = arccosh
        arcsin_ = arcsin
        arcsinh_ = arcsinh
        arctan_ = arctan
        arctan2_ = arctan2
        arctanh_ = arctanh
        asin_ = ArithmeticMethods.asin
        asinh_ = ArithmeticMethods.asinh
        atan_ = ArithmeticMethods.atan
        atan2_ = ArithmeticMethods.atan2
        atanh_ = ArithmeticMethods.atanh
        bitwise_and_ = ArithmeticMethods.bitwise_and
        bitwise_left_shift_ = ArithmeticMethods.bitwise_left_shift
        bitwise_not_ = ArithmeticMethods.bitwise_not
        bitwise_or_ = ArithmeticMethods.bitwise_or
        bitwise_right_shift_ = ArithmeticMethods.bitwise_right_shift
        bitwise_xor_ = ArithmeticMethods.bitwise_xor
        copysign_ = copysign
        cosh_ = ArithmeticMethods.cosh
        cumprod_ = ArithmeticMethods.cumprod
        cumsum_ = ArithmeticMethods.cumsum
        deg2rad_ = deg2rad
        digamma_ = digamma
        divide_ = divide
        eq_ = ArithmeticMethods.eq
        erf_ = ArithmeticMethods.erf
        erfc_ = erfc
        erfinv_ = erfinv
        exp2_ = exp2
        expm1_ = ArithmeticMethods.expm1
        fix_ = fix
        float_power_ = float_power
        frac_ = ArithmeticMethods.frac
        gcd_ = gcd
        ge_ = ArithmeticMethods.ge
        greater_ = greater
        greater_equal_ = greater_equal
        gt_ = ArithmeticMethods.gt
        heaviside_ = heaviside
        hypot_ = hypot
        i0_ = i0
        lcm_ = lcm
        ldexp_ = ldexp
        le_ = ArithmeticMethods.le
        less_ = less
        less_equal_ = less_equal
        lgamma_ = lgamma
        log10_ = ArithmeticMethods.log10
        log2_ = ArithmeticMethods.log2
        logical_and_ = ArithmeticMethods.logical_and
        logical_or_ = ArithmeticMethods.logical_or
        logical_xor_ = ArithmeticMethods.logical_xor
        logit_ = logit
        lt_ = ArithmeticMethods.lt
        multiply_ = multiply
        mvlgamma_ = mvlgamma
        ne_ = ArithmeticMethods.ne
        negative_ = negative
        not_equal_ = not_equal
        polygamma_ = polygamma
        rad2deg_ = rad2deg
        renorm_ = renorm
        sgn_ = sgn
        sinc_ = sinc
        sinh_ = ArithmeticMethods.sinh
        subtract_ = subtract
        tan_ = ArithmeticMethods.tan
        true_divide_ = ArithmeticMethods.true_divide
        xlogy_ = xlogy
