"""Weight and spectral normalisation, built on `parametrize`."""

from __future__ import annotations

from typing import TypeVar

from wingrad.core.tensor import Tensor
from wingrad.nn.functional import normalize
from wingrad.nn.module import Module
from wingrad.nn.utils.parametrize import register_parametrization, tensor_named
from wingrad.nn.utils.spectral_norm import (
    as_matrix,
    first_guesses,
    iterate_power,
    output_dim,
    require_iterations,
)
from wingrad.nn.utils.weight_norm import WeightNorm, lengths, with_lengths

__all__ = ["spectral_norm", "weight_norm"]

Layer = TypeVar("Layer", bound=Module)
_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    _former_suffixes = WeightNorm.suffixes

    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Train the lengths of a weight's slices along `dim` apart from their directions.

    They are `parametrizations.weight.original0` and `original1`. A state dict with the `weight_g`
    and `weight_v` of `nn.utils.weight_norm` loads too.
    """
    return register_parametrization(module, name, _WeightNorm(dim), unsafe=True)


class _SpectralNorm(Module):
    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        self.n_power_iterations = require_iterations(n_power_iterations)
        self.dim, self.eps = dim, eps
        if weight.ndim > 1:
            matrix = as_matrix(weight, dim)
            u, v = first_guesses(matrix, eps)
            iterate_power(matrix, u, v, _FIRST_ITERATIONS, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate_power(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        largest: Tensor = self._u @ (matrix @ self._v)
        return weight / largest

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value; `dim` is that of the outputs.

    Each reading of the weight in train mode improves the estimate by power iteration.
    """
    weight = tensor_named(module, name)
    norm = _SpectralNorm(weight, n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, norm)
