"""Matrices as products of simpler ones, and the determinants and ranks that follow from those."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wingrad.core.dim import deferred
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.decompositions import EIGENVALUES, EIGH, QR, SINGULAR_VALUES, SVD, are_significant
from wingrad.ops.promotion import as_operand, require_tensor
from wingrad.ops.solving import CHOLESKY, DET, SLOGDET

Tolerance = float | Tensor | None


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def as_matrices(input: Tensor, function: str) -> Tensor:
    if require_tensor(input, function).ndim < 2:
        raise ShapeError(f"{function} takes a matrix or a batch of them, not {input._spec}")
    return input


def require_choice(function: str, name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ArgumentError(f"{function}: {name} must be one of {list(choices)}, not {value!r}")


def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> CholeskyResult:
    """`cholesky` that does not raise. `info` is the order of the first bad leading minor, or 0.

    A matrix that fails gives NaN, where PyTorch gives a partial factor.
    """
    input = as_matrices(input, "cholesky")
    factor, info = apply_multi(CHOLESKY, input.mT if upper else input, check=check_errors)
    return CholeskyResult(factor.mT if upper else factor, info)


def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mT == input`, or with `upper` its transpose.

    It reads only that triangle of `input`, and raises `LinAlgError` unless positive definite.
    """
    return cholesky_ex(input, upper=upper, check_errors=True).L


def qr(A: Tensor, mode: str = "reduced") -> QRResult:
    """`Q` with orthonormal columns and upper triangular `R`, whose product is `A`.

    The mode "complete" makes `Q` square, and "r" leaves it empty.
    """
    require_choice("qr", "mode", mode, "reduced", "complete", "r")
    q, r = apply_multi(QR, A, complete=mode == "complete")
    return QRResult(A.new_zeros(0) if mode == "r" else q, r)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVDResult:
    """`U`, descending `S` and `Vh`, with `A == U * S[..., None, :] @ Vh` if not `full_matrices`.

    The vectors' signs may differ from PyTorch's. Each `driver` gives LAPACK's result.
    """
    require_choice("svd", "driver", driver, None, "gesvd", "gesvdj", "gesvda")
    return SVDResult(*apply_multi(SVD, A, full=bool(full_matrices)))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending. Their gradient is finite even where they repeat."""
    require_choice("svdvals", "driver", driver, None, "gesvd", "gesvdj", "gesvda")
    return apply(SINGULAR_VALUES, A)


def _lower(input: Tensor, triangle: str, function: str) -> Tensor:
    require_choice(function, "UPLO", triangle, "L", "U", "l", "u")
    return as_matrices(input, function).mT if triangle in "Uu" else input


def eigh(input: Tensor, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    It reads only the triangle `UPLO`. The vectors' signs may differ from PyTorch's.
    """
    return EighResult(*apply_multi(EIGH, _lower(input, UPLO, "eigh")))


def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of the symmetric matrix that has the triangle `UPLO`."""
    return apply(EIGENVALUES, _lower(input, UPLO, "eigvalsh"))


def det(A: Tensor) -> Tensor:
    """The determinant. A singular matrix has a gradient too, but NaN as its second derivative."""
    return apply(DET, A)


def slogdet(A: Tensor) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude, which does not overflow."""
    sign, logarithm = apply_multi(SLOGDET, A)
    return SlogdetResult(sign.detach(), logarithm)


def tolerances(a: Tensor, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor]:
    """Without `rtol` or a positive `atol`, what rounding could have made counts as zero."""
    absolute = as_operand(0.0 if atol is None else atol, a.dtype, a).detach()
    if rtol is not None:
        return absolute, as_operand(rtol, a.dtype, a).detach()
    size = as_operand(deferred(max, *a.shape[-2:]), a.dtype, a)
    return absolute, (size * float(np.finfo(a.dtype.numpy).eps)).masked_fill(absolute > 0, 0)


def matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest of them."""
    input = as_matrices(input, "matrix_rank").detach()
    values = eigvalsh(input).abs() if hermitian else svdvals(input)
    if tol is not None:
        if atol is not None or rtol is not None:
            raise ArgumentError("matrix_rank: give either tol, or atol and rtol")
        atol, rtol = tol, 0.0
    return are_significant(values, *tolerances(input, atol, rtol)).sum(-1)
