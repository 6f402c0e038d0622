"""The normal distribution of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from wingrad.compositions.arranging import require_dimensions
from wingrad.core.dim import differ
from wingrad.core.spec import broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.distributions import constraints
from wingrad.distributions.distribution import (
    Distribution,
)
from wingrad.distributions.normal import LOG_TAU
from wingrad.errors import ArgumentError, ShapeError
from wingrad.linalg import cholesky, inv, solve_triangular
from wingrad.ops.random import randn_like

__all__ = ["MultivariateNormal"]


def half_log_determinant(factor: Tensor) -> Tensor:
    """Of the matrix whose Cholesky factor this is."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def whitened_square(factor: Tensor, columns: Tensor) -> Tensor:
    """The sum of the squares of `inv(factor) @ columns`."""
    return solve_triangular(factor, columns, upper=False).square().sum((-2, -1))


class MultivariateNormal(Distribution):
    """Gaussian vectors around `loc`, given a covariance, its inverse or its Cholesky factor."""

    has_rsample = True
    arg_constraints: ClassVar = {"loc": constraints.real}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ArgumentError("pass one of covariance_matrix, precision_matrix and scale_tril")
        (factor,) = given
        require_dimensions("MultivariateNormal", loc, 1)
        if factor.ndim < 2 or any(differ(size, loc.shape[-1]) for size in factor.shape[-2:]):
            raise ShapeError(
                f"a loc of {loc._spec} needs square matrices as wide, not {factor._spec}"
            )
        if scale_tril is None:
            factor = cholesky(factor if precision_matrix is None else inv(factor))
        batch = broadcast_shapes(loc.shape[:-1], factor.shape[:-2])
        self.loc, self.scale_tril = loc.expand(*batch, -1), factor.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._require("scale_tril", factor, _CHOLESKY_FACTOR)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance matrix."""
        inverse = inv(self.scale_tril)
        return inverse.mT @ inverse

    @property
    def support(self) -> constraints.Constraint:
        return constraints.real_vector

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn_like(self.loc.expand(self._extended_shape(sample_shape)))
        return self.loc + (self.scale_tril @ noise[..., None])[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        distance = whitened_square(self.scale_tril, (value - self.loc)[..., None])
        return -(distance + self.event_shape[0] * LOG_TAU) / 2 - half_log_determinant(
            self.scale_tril
        )

    def entropy(self) -> Tensor:
        return self.event_shape[0] * (1 + LOG_TAU) / 2 + half_log_determinant(self.scale_tril)


_CHOLESKY_FACTOR = constraints.Constraint(
    "lower triangular, with a positive diagonal",
    lambda x: ((x.triu(1) == 0).all(-1) & (x.diagonal(0, -2, -1) > 0)).all(-1),
    2,
)
