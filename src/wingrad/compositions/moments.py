"""Means, variances, ranges, covariances and distances."""

from __future__ import annotations

from wingrad.core.dim import differ
from wingrad.core.dtype import DType, Kind, float32, promote_types
from wingrad.core.methods.arithmetic import Axes
from wingrad.core.methods.values import Range
from wingrad.core.spec import canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.elementwise import sub, where
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import require_tensor
from wingrad.ops.reductions import amax, amin, mean, std, var

__all__ = [
    "aminmax",
    "corrcoef",
    "cov",
    "dist",
    "nanmean",
    "nansum",
    "renorm",
    "std_mean",
    "var_mean",
]


@register_method("aminmax")
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Range:
    """The smallest and the largest values, as the fields `min` and `max`."""
    return Range(amin(input, dim, keepdim), amax(input, dim, keepdim))


def var_mean(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`, in that order."""
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def std_mean(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`, in that order."""
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@register_method("nansum")
def nansum(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum`, with NaN taken as 0."""
    numbers = require_tensor(input, "nansum").masked_fill(input.isnan(), 0)
    return numbers.sum(dim, keepdim, dtype=dtype)


@register_method("nanmean")
def nanmean(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `mean` of the elements that are not NaN. It is NaN if there are none."""
    dtype = dtype or require_tensor(input, "nanmean").dtype
    if not dtype.is_floating_point:
        raise DTypeError(
            f"nanmean of {input._spec}: the dtype must be floating-point; use .float()"
        )
    total = nansum(input, dim, keepdim, dtype=promote_types(dtype, float32))
    return (total / (~input.isnan()).sum(dim, keepdim)).to(dtype)


@register_method("dist")
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`, over all elements."""
    return sub(input, other).norm(p)


@register_method("renorm")
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales each slice `input.select(dim, i)` down, if need be, to a `p`-norm of `maxnorm`."""
    if require_tensor(input, "renorm").ndim < 2:
        raise ShapeError(f"renorm of {input._spec}: the input needs at least two dimensions")
    if not (p > 0 and maxnorm >= 0):
        raise ArgumentError(f"renorm needs p > 0 and maxnorm >= 0, not {p} and {maxnorm}")
    axis = canonical_axis(dim, input.ndim)
    norms = input.norm(p, [i for i in range(input.ndim) if i != axis], keepdim=True)
    is_long = norms > maxnorm
    return input * where(is_long, maxnorm / (where(is_long, norms, 1) + 1e-7), 1)


def _require_weights(name: str, weights: Tensor, kind: Kind, count: int) -> None:
    if weights.ndim > 1 or differ(weights.numel(), count):
        raise ShapeError(f"cov: {name} must be a vector of {count} weights, not {weights._spec}")
    if weights.dtype.kind is not kind:
        raise DTypeError(f"cov: {name} must be of {kind.name.lower()} type, not {weights._spec}")


@register_method("cov")
def cov(
    input: Tensor,
    *,
    correction: float = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of variables in rows, whose observations are the columns.

    `fweights` says how often each observation was made, and `aweights` how much it matters.
    """
    if require_tensor(input, "cov").ndim > 2:
        raise ShapeError(f"cov of {input._spec}: the input must have at most two dimensions")
    x = as_float(input if input.ndim == 2 else input.reshape(1, input.numel()))
    count = x.shape[1]
    weights = importance = x.new_ones(count)
    if fweights is not None:
        _require_weights("fweights", fweights, Kind.INTEGER, count)
        weights = weights * fweights
    if aweights is not None:
        _require_weights("aweights", aweights, Kind.FLOAT, count)
        importance = aweights.to(x.dtype)
        weights = weights * importance
    total = weights.sum()
    deviations = x - (x * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * importance).sum() / total
    return ((deviations * weights) @ deviations.T / (total - lost).clamp(min=0)).squeeze()


@register_method("corrcoef")
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation between each two rows, from -1 to 1."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    spread = covariance.diagonal().sqrt()
    return (covariance / spread.unsqueeze(1) / spread).clamp(-1, 1)
