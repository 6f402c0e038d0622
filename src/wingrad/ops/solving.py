"""Linear systems, Cholesky's factor and determinants, on batches of square matrices."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable

import numpy as np

from wingrad.core.dim import differ
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import float16, int32
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Spec, broadcast_shapes, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError, WingradError
from wingrad.ops.creation import eye, graph_of


class LinAlgError(WingradError):
    """A matrix is singular, not positive definite or not finite, where a function needs it so."""


def require_matrices(a: Spec, *others: Spec, square: bool = False) -> None:
    """All are batches of matrices in one dtype that LAPACK has. `square` is about the first."""
    require_float(a, *others)
    if a.dtype is float16:
        raise DTypeError("the input must be float32 or float64, not float16; use .float()")
    if any(spec.ndim < 2 for spec in (a, *others)):
        raise ShapeError("the input must be a matrix or a batch of them")
    if square and differ(*a.shape[-2:]):
        raise ShapeError(f"the matrices must be square, not {a.shape[-2]} by {a.shape[-1]}")


def identity_like(matrices: Tensor) -> Tensor:
    """One identity matrix, with as many columns as `matrices` have."""
    with graph_of(matrices):
        return eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def symmetric(matrices: Tensor) -> Tensor:
    """The symmetric matrices that have the lower triangles of `matrices`."""
    return matrices.tril() + matrices.tril(-1).mT


def _fails(routine: Callable[[Array], Array], matrix: Array) -> bool:
    try:
        routine(matrix)
    except np.linalg.LinAlgError:
        return True
    return False


def _failures(a: Array, order_of_failure: Callable[[Array], int], complaint: str | None) -> Array:
    """LAPACK's `info` for each matrix. NumPy tells only that some matrix of a batch has failed."""
    info = np.zeros(a.shape[:-2], np.int32)
    for place in np.ndindex(info.shape):
        info[place] = order_of_failure(a[place])
        if complaint and info[place]:
            which = f"matrix {list(place)} of the batch" if place else "the matrix"
            raise LinAlgError(complaint.format(which, info[place]))
    return info


def _replaced(a: Array, info: Array) -> Array:
    """`a` with the identity for each matrix that has failed."""
    return np.where(info[..., None, None], np.eye(a.shape[-1], dtype=a.dtype), a)


def _first_dependent_column(matrix: Array) -> int:
    if not _fails(np.linalg.inv, matrix):
        return 0
    finite, counts = np.nan_to_num(matrix, posinf=0, neginf=0), range(1, len(matrix))
    return 1 + bisect(counts, False, key=lambda k: np.linalg.matrix_rank(finite[:, :k]) < k)


def _infer_solution(a: Spec, b: Spec, **_: bool) -> Spec:
    require_matrices(a, b, square=True)
    if differ(a.shape[-1], b.shape[-2]):
        raise ShapeError(f"there are {a.shape[-1]} equations and {b.shape[-2]} right-hand values")
    return b.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


def _info_of(a: Spec) -> Spec:
    return Spec(a.shape[:-2], int32, a.device)


def _solve(a: Array, b: Array, *, check: bool) -> list[Array]:
    try:
        return [np.linalg.solve(a, b), np.zeros(a.shape[:-2], np.int32)]
    except np.linalg.LinAlgError:
        complaint = "{} is singular: column {} depends on those before it; use linalg.pinv or lstsq"
        info = _failures(a, _first_dependent_column, complaint if check else None)
    return [np.where(info[..., None, None], np.nan, np.linalg.solve(_replaced(a, info), b)), info]


def _solve_gradient(call: Call, grad: Tensor, _: None, *, check: bool) -> Gradients:
    of_b = apply_multi(SOLVE, call.inputs[0].mT, grad, check=False)[0]
    return -of_b @ call.output.mT if call.needs[0] else None, of_b


# Without `check`, a singular matrix gives NaN and an `info` that is not 0.
SOLVE: Op = Op(
    "solve",
    lambda a, b, check: [_infer_solution(a, b), _info_of(a)],
    _solve,
    _solve_gradient,
    keeps=(0,),
    keeps_outputs=(0,),
)


def _inverse_transposed(a: Tensor) -> Tensor:
    return apply_multi(SOLVE, a.mT, identity_like(a), check=False)[0]


def _substitute(a: Array, x: Array, upper: bool, unit: bool) -> None:
    """Solve in place, a half at a time, so that nearly all the work is in large products."""
    size = a.shape[-1]
    if size > 1:
        first, second = (slice(size // 2), slice(size // 2, None))[:: -1 if upper else 1]
        _substitute(a[..., first, first], x[..., first, :], upper, unit)
        x[..., second, :] -= a[..., second, first] @ x[..., first, :]
        _substitute(a[..., second, second], x[..., second, :], upper, unit)
    elif size and not unit:
        x /= a


def _solve_triangular(a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    x = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), b.dtype)
    x[...] = b
    _substitute(a, x, upper, unit)
    return x


def _triangular_gradient(call: Call, grad: Tensor, *, upper: bool, unit: bool) -> Gradients:
    of_b = apply(SOLVE_TRIANGULAR, call.inputs[0].mT, grad, upper=not upper, unit=unit)
    if not call.needs[0]:
        return None, of_b
    of_a = -of_b @ call.output.mT
    return of_a.triu(int(unit)) if upper else of_a.tril(-int(unit)), of_b


SOLVE_TRIANGULAR: Op = Op(
    "solve_triangular",
    _infer_solution,
    _solve_triangular,
    _triangular_gradient,
    keeps=(0,),
    keeps_outputs=True,
)


def over_upper(b: Tensor, upper: Tensor) -> Tensor:
    """`b @ inv(upper).mT`, for an upper triangular matrix."""
    return apply(SOLVE_TRIANGULAR, upper, b.mT, upper=True, unit=False).mT


def _infer_square(a: Spec) -> Spec:
    require_matrices(a, square=True)
    return a


def _has_no_factor(matrix: Array) -> bool:
    return bool(np.isnan(np.tril(matrix)).any()) or _fails(np.linalg.cholesky, matrix)


def _first_indefinite_minor(matrix: Array) -> int:
    if not _has_no_factor(matrix):
        return 0
    return 1 + bisect(range(1, len(matrix)), False, key=lambda k: _has_no_factor(matrix[:k, :k]))


def _cholesky(a: Array, *, check: bool) -> list[Array]:
    try:
        factor = np.linalg.cholesky(a)
        if not np.isnan(factor.diagonal(0, -2, -1)).any():  # some builds of LAPACK let NaN pass
            return [factor, np.zeros(a.shape[:-2], np.int32)]
    except np.linalg.LinAlgError:
        pass
    complaint = (
        "cholesky: {} is not positive definite, as its leading minor of order {} is not; "
        "add a small number to the diagonal"
    )
    info = _failures(a, _first_indefinite_minor, complaint if check else None)
    return [np.where(info[..., None, None], np.nan, np.linalg.cholesky(_replaced(a, info))), info]


def _cholesky_gradient(call: Call, grad: Tensor, _: None, *, check: bool) -> Gradients:
    # inv(L) dA inv(L)' = X + X', where X = inv(L) dL is lower triangular.
    upper = call.output.mT
    return [over_upper(over_upper(symmetric(upper @ grad) / 2, upper).mT, upper)]


CHOLESKY = Op(
    "cholesky",
    lambda a, check: [_infer_square(a), _info_of(a)],
    _cholesky,
    _cholesky_gradient,
    keeps_outputs=(0,),
)


def _infer_number(a: Spec) -> Spec:
    return _infer_square(a).with_shape(a.shape[:-2])


def _cofactors(a: Array) -> Array:
    wide = a.astype(np.float64)
    determinants = np.linalg.det(wide)
    is_singular = (determinants == 0) & np.isfinite(wide).all((-2, -1))
    result = _solve(wide.mT, np.eye(a.shape[-1]), check=False)[0] * determinants[..., None, None]
    if is_singular.any():  # each singular value gives way to the product of the others
        u, values, vh = np.linalg.svd(wide[is_singular])
        others = np.where(np.eye(a.shape[-1]), 1, values[:, None]).prod(-1)
        result[is_singular] = u * (others * np.linalg.det(u @ vh)[:, None])[:, None] @ vh
    return np.asarray(result, a.dtype)


def _cofactors_gradient(call: Call, grad: Tensor) -> Gradients:
    cofactors, inverse = call.output, _inverse_transposed(call.inputs[0])
    return [
        (grad * cofactors).sum((-2, -1), keepdim=True) * inverse - cofactors @ grad.mT @ inverse
    ]


def _slogdet_gradient(call: Call, _: Tensor | None, grad: Tensor | None) -> Gradients:
    return [None if grad is None else grad[..., None, None] * _inverse_transposed(call.inputs[0])]


# The determinant's gradient. It is det(A) inv(A)', but exists for a singular matrix too.
COFACTORS = Op(
    "cofactors", _infer_square, _cofactors, _cofactors_gradient, keeps=True, keeps_outputs=True
)
DET = Op(
    "det",
    _infer_number,
    np.linalg.det,
    lambda call, grad: [grad[..., None, None] * apply(COFACTORS, call.inputs[0])],
    keeps=True,
)
SLOGDET = Op(
    "slogdet", lambda a: [_infer_number(a)] * 2, np.linalg.slogdet, _slogdet_gradient, keeps=True
)
