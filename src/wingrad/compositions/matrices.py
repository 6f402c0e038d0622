"""The older names that PyTorch has for linear algebra, outside `linalg`."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

from wingrad import linalg
from wingrad.core.spec import broadcast_shapes
from wingrad.core.tensor import Tensor, register_method
from wingrad.linalg import matrix_exp, matrix_power
from wingrad.linalg.factorizations import QRResult, SlogdetResult, as_matrices
from wingrad.ops.solving import identity_like

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "det",
    "inverse",
    "logdet",
    "matrix_exp",
    "matrix_power",
    "pinverse",
    "qr",
    "slogdet",
    "svd",
    "triangular_solve",
]

register_method("matrix_exp")(matrix_exp)
register_method("matrix_power")(matrix_power)


class SingularValueDecomposition(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@register_method("inverse")
def inverse(input: Tensor) -> Tensor:
    """The older name of `linalg.inv`."""
    return linalg.inv(input)


@register_method("pinverse")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a default tolerance that is too small for a singular float32 matrix."""
    return linalg.pinv(input, rcond)


@register_method("det")
def det(input: Tensor) -> Tensor:
    """The older name of `linalg.det`."""
    return linalg.det(input)


@register_method("slogdet")
def slogdet(input: Tensor) -> SlogdetResult:
    """The older name of `linalg.slogdet`."""
    return linalg.slogdet(input)


@register_method("logdet")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, without overflow. It is NaN for a negative one."""
    sign, logarithm = linalg.slogdet(input)
    return logarithm + sign.new_zeros(()).masked_fill(sign < 0, nan)


@register_method("cholesky")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The older name of `linalg.cholesky`."""
    return linalg.cholesky(input, upper=upper)


@register_method("cholesky_solve")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` with `A @ X == input`, where `input2` is the Cholesky factor of `A`."""
    lower = as_matrices(input2, "cholesky_solve").mT if upper else input2
    halfway = linalg.solve_triangular(lower, input, upper=False)
    return linalg.solve_triangular(lower.mT, halfway, upper=True)


@register_method("cholesky_inverse")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    return cholesky_solve(identity_like(as_matrices(input, "cholesky_inverse")), input, upper)


@register_method("qr")
def qr(input: Tensor, some: bool = True) -> QRResult:
    """`linalg.qr`, in the mode "reduced" if `some` and else "complete"."""
    return linalg.qr(input, "reduced" if some else "complete")


@register_method("svd")
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularValueDecomposition:
    """`linalg.svd`, but reduced by default, and with `V` in place of its transpose."""
    if compute_uv:
        u, s, vh = linalg.svd(input, full_matrices=not some)
        return SingularValueDecomposition(u, s, vh.mT)
    values = linalg.svdvals(input)
    u, v = (input.new_zeros((*input.shape[:-2], size, size)) for size in input.shape[-2:])
    return SingularValueDecomposition(u, values, v)


@register_method("triangular_solve")
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """`linalg.solve_triangular` with the right-hand side first. It also returns a copy of `A`."""
    a = as_matrices(A, "triangular_solve").mT if transpose else A
    x = linalg.solve_triangular(a, input, upper=upper != transpose, unitriangular=unitriangular)
    batch = broadcast_shapes(A.shape[:-2], input.shape[:-2])
    return TriangularSolution(x, A.expand(*batch, *A.shape[-2:]).clone())
