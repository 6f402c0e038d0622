"""Spectral normalisation, after Miyato et al., as a hook."""

from __future__ import annotations

from typing import TypeVar

from wingrad import nn
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.nn.functional import normalize
from wingrad.nn.module import Module
from wingrad.nn.utils.recomputed import Recomputed
from wingrad.ops.random import randn

Layer = TypeVar("Layer", bound=Module)


def output_dim(module: Module, dim: int | None) -> int:
    is_transposed = isinstance(module, nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d)
    return int(is_transposed) if dim is None else dim


def require_iterations(count: int) -> int:
    if count < 1:
        raise ArgumentError(f"n_power_iterations must be at least 1, not {count}")
    return count


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def first_guesses(matrix: Tensor, eps: float) -> list[Tensor]:
    """Of its left and right singular vectors."""
    draws = [randn(size, dtype=matrix.dtype, device=matrix.device) for size in matrix.shape]
    return [normalize(draw, dim=0, eps=eps) for draw in draws]


@no_grad()
def iterate_power(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Bring the two vectors nearer to those of the largest singular value, in place."""
    for _ in range(count):
        left.copy_(normalize(matrix @ right, dim=0, eps=eps))
        right.copy_(normalize(left @ matrix, dim=0, eps=eps))


class SpectralNorm(Recomputed):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__(name)
        self.n_power_iterations = require_iterations(n_power_iterations)
        self.dim, self.eps = dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool = True) -> Tensor:
        weight, u, v = self.sources(module)
        matrix = as_matrix(weight, self.dim)
        if do_power_iteration and module.training:  # this form moves v first
            iterate_power(matrix.T, v, u, self.n_power_iterations, self.eps)
        return weight / (u @ (matrix @ v))


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value before each call, as a GAN's critic needs.

    The parameter becomes `weight_orig`. Each call in train mode improves the estimate, which the
    buffers `weight_u` and `weight_v` keep. `dim` is that of the outputs.
    `parametrizations.spectral_norm` is the newer form, with other keys.
    """
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim), eps)
    weight = hook.replaced(module)
    u, v = first_guesses(as_matrix(weight, hook.dim), eps)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    hook.install(module, weight.detach())  # initialisers that run before a call reach the parameter
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `spectral_norm`. The weight is a parameter again, with its normalised values."""
    hook = SpectralNorm.taken_from(module, name)
    hook.settle(module, hook.compute_weight(module, do_power_iteration=False))
    return module
