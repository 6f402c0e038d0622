"""Linear systems and inverses, exact or by least squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from wingrad.core.dim import differ, known
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import int64
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.linalg.factorizations import (
    Tolerance,
    as_matrices,
    matrix_rank,
    require_choice,
    svdvals,
    tolerances,
)
from wingrad.ops.decompositions import PSEUDO_INVERSE
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import below
from wingrad.ops.solving import SOLVE, SOLVE_TRIANGULAR, identity_like, require_matrices, symmetric


class SolveResult(NamedTuple):
    result: Tensor
    info: Tensor


class InverseResult(NamedTuple):
    inverse: Tensor
    info: Tensor


class LeastSquaresResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _holds_vectors(a: Tensor, b: Tensor, function: str) -> bool:
    as_matrices(a, function)
    return require_tensor(b, function).ndim == 1 or b.shape == a.shape[:-1]


def _as_columns(a: Tensor, b: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A batch for a single matrix as further columns, so that it is factored once; and back."""
    if a.ndim > 2 or b.ndim < 3:
        return b, lambda x: x
    moved = b.movedim(-2, 0)
    return moved.flatten(1), lambda x: x.reshape(moved.shape).movedim(0, -2)


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveResult:
    """`solve` that does not raise: a singular matrix gives NaN, and an `info` other than 0."""
    if _holds_vectors(A, B, "solve"):
        if not left:
            raise ShapeError(
                f"solve: with left=False, B must hold matrices, and {B._spec} does not"
            )
        x, info = apply_multi(SOLVE, A, B.unsqueeze(-1), check=check_errors)
        return SolveResult(x.squeeze(-1), info)
    a, b = (A, B) if left else (A.mT, as_matrices(B, "solve").mT)
    b, restore = _as_columns(a, b)
    x, info = apply_multi(SOLVE, a, b, check=check_errors)
    return SolveResult(restore(x) if left else restore(x).mT, info)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` with `A @ X == B`, or if not `left` with `X @ A == B`.

    `B` holds vectors if it has one dimension, or the shape of `A` without the last. A singular
    matrix raises `LinAlgError`.
    """
    return solve_ex(A, B, left=left, check_errors=True).result


def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` by substitution. It reads one triangle, and with `unitriangular` not its diagonal."""
    a, b = (as_matrices(x, "solve_triangular") for x in (input, B))
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    b, restore = _as_columns(a, b)
    return restore(apply(SOLVE_TRIANGULAR, a, b, upper=bool(upper), unit=bool(unitriangular)))


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseResult:
    """`inv` that does not raise: a singular matrix gives NaN, and an `info` other than 0."""
    identity = identity_like(as_matrices(A, "inv"))
    return InverseResult(*apply_multi(SOLVE, A, identity, check=check_errors))


def inv(A: Tensor) -> Tensor:
    """The inverse, or `LinAlgError`. For `inv(A) @ B`, `solve` is quicker and more accurate."""
    return inv_ex(A, check_errors=True).inverse


def pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """The Moore-Penrose inverse, without the singular values that `matrix_rank` would not count."""
    require_matrices(as_matrices(input, "pinv")._spec, square=hermitian)
    if rcond is not None and rtol is not None:
        raise ArgumentError("pinv: rcond is another name for rtol; give one of them")
    if hermitian:  # the values of one triangle, and the gradient of a whole matrix
        input = symmetric(input.detach()) + (input - input.detach())
    limits = tolerances(input, atol, rtol if rcond is None else rcond)
    if below(*input.shape[-2:]):
        return apply(PSEUDO_INVERSE, input.mT, *limits).mT
    return apply(PSEUDO_INVERSE, input, *limits)


def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquaresResult:
    """The `X` of least norm among those that minimise the norm of `input @ X - b`.

    Each driver uses the SVD. As in PyTorch, it decides which of the other results are empty, and
    "gels" ignores `rcond`.
    """
    holds_vectors = _holds_vectors(input, b, "lstsq")
    driver = driver or ("gels" if input.is_cuda else "gelsy")
    require_choice("lstsq", "driver", driver, "gels", "gelsy", "gelsd", "gelss")
    columns = as_matrices(b.unsqueeze(-1) if holds_vectors else b, "lstsq")
    if differ(input.shape[-2], columns.shape[-2]):
        raise ShapeError(f"lstsq of {input._spec}, {b._spec}: both must have as many rows")
    rtol = 0.0 if driver == "gels" else None if rcond is None or rcond < 0 else rcond
    solution = pinv(input, rtol=rtol) @ columns
    rank = input.new_zeros(0, dtype=int64) if driver == "gels" else matrix_rank(input, rtol=rtol)
    residuals, unknowns = input.new_zeros(0), input.shape[-1]
    may_have_residuals = driver != "gelsy" and below(unknowns, input.shape[-2])
    if may_have_residuals and (driver == "gels" or (rank == unknowns).all()):
        residuals = (input @ solution - columns).square().sum(-2)
    values = svdvals(input.detach()) if driver in ("gelsd", "gelss") else input.new_zeros(0)
    solution = solution.squeeze(-1) if holds_vectors else solution
    return LeastSquaresResult(solution, residuals, rank, values)


def _as_square(input: Tensor, leading: int, function: str) -> Tensor:
    rows, columns = prod(input.shape[:leading]), prod(input.shape[leading:])
    if known(rows, columns) and rows != columns:
        raise ShapeError(
            f"{function} of {input._spec}: the first {leading} dimensions hold {rows} entries and "
            f"the others {columns}, which must be as many"
        )
    return input.reshape(rows, columns)


def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot`, where the first `ind` dimensions are the rows."""
    if ind < 1:
        raise ArgumentError(f"tensorinv: ind must be positive, not {ind}")
    inverse = inv(_as_square(require_tensor(input, "tensorinv"), ind, "tensorinv"))
    return inverse.reshape(input.shape[ind:] + input.shape[:ind])


def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` with `tensordot(input, X, X.ndim) == other`, once `dims` are moved to the end."""
    a, b = (require_tensor(x, "tensorsolve") for x in (input, other))
    a = a.movedim(dims, range(-len(dims), 0)) if dims else a
    return solve(_as_square(a, b.ndim, "tensorsolve"), b.flatten()).reshape(a.shape[b.ndim :])
