"""QR, singular values and symmetric eigenvalues; the pseudo-inverse and the matrix exponential."""

from __future__ import annotations

from collections.abc import Sequence
from math import comb, perm

import numpy as np

from wingrad.core.composite import Composite
from wingrad.core.dim import deferred, equal
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import AutogradError
from wingrad.ops.joining import cat
from wingrad.ops.solving import LinAlgError, identity_like, over_upper, require_matrices, symmetric


def _sizes(a: Spec) -> tuple[tuple[int, ...], int, int, int]:
    """The batch's shape, the rows, the columns and the smaller of those two."""
    require_matrices(a)
    rows, columns = a.shape[-2:]
    return a.shape[:-2], rows, columns, rows if rows == columns else deferred(min, rows, columns)


def _or_zeros(call: Call, *grads: Tensor | None) -> list[Tensor]:
    used = next(grad for grad in grads if grad is not None)
    pairs = zip(grads, call.outputs, strict=True)
    return [used.new_zeros(output.shape) if grad is None else grad for grad, output in pairs]


def _finite(a: Array) -> Array:
    if not np.isfinite(a).all():
        raise LinAlgError("a matrix that holds NaN or infinity cannot be decomposed")
    return a


def _infer_qr(a: Spec, *, complete: bool) -> list[Spec]:
    batch, rows, columns, inner = _sizes(a)
    inner = rows if complete else inner
    return [a.with_shape((*batch, rows, inner)), a.with_shape((*batch, inner, columns))]


def _qr_gradient(call: Call, *grads: Tensor | None, complete: bool) -> Gradients:
    (q, r), (of_q, of_r) = call.outputs, _or_zeros(call, *grads)
    inner = _sizes(call.inputs[0]._spec)[3]
    if not equal(q.shape[-1], inner):
        raise AutogradError("the complete QR of a tall matrix has no gradient; use mode='reduced'")
    # Q comes from the first columns alone. Any others are Q @ rest.
    (r, rest), (of_r, of_rest) = (x.split([inner, x.shape[-1] - inner], -1) for x in (r, of_r))
    of_q = of_q + q @ (rest @ of_rest.mT)
    of_first = over_upper(of_q + q @ symmetric(r @ of_r.mT - of_q.mT @ q), r)
    return [cat([of_first, q @ of_rest], -1)]


QR = Op(
    "qr",
    _infer_qr,
    lambda a, complete: np.linalg.qr(a, "complete" if complete else "reduced"),
    _qr_gradient,
    keeps_outputs=True,
)


def _turning(vectors: Tensor, grad: Tensor, gaps: Tensor) -> Tensor:
    """How much turning each pair of orthonormal vectors matters, over the gap of their values.

    A pair that does not matter counts as 0, even if its values are equal.
    """
    skew = vectors.mT @ grad
    skew = skew - skew.mT
    return skew / gaps.masked_fill((identity_like(gaps) == 1) | ((skew == 0) & (gaps == 0)), 1)


def _infer_svd(a: Spec, *, full: bool) -> list[Spec]:
    batch, rows, columns, inner = _sizes(a)
    shapes = (rows, rows if full else inner), (inner,), (columns if full else inner, columns)
    return [a.with_shape((*batch, *shape)) for shape in shapes]


def _through_vectors(u: Tensor, s: Tensor, of_u: Tensor) -> Tensor:
    """The gradient of A = U S V' that comes through U, times V."""
    row, column = s.unsqueeze(-2), s.unsqueeze(-1)
    result = u @ (_turning(u, of_u, (row - column) * (row + column)) * row)
    if u.shape[-2] == u.shape[-1]:
        return result
    return result + (of_u - u @ (u.mT @ of_u)) / row  # U may leave the space that it spans


def _svd_gradient(
    call: Call, of_u: Tensor | None, of_s: Tensor | None, of_vh: Tensor | None, *, full: bool
) -> Gradients:
    u, s, vh = call.outputs
    inner = s.shape[-1]  # as in PyTorch, the further vectors of `full` have no say
    u, vh = u[..., :inner], vh[..., :inner, :]
    terms = [] if of_s is None else [u * of_s.unsqueeze(-2) @ vh]
    if of_u is not None:
        terms.append(_through_vectors(u, s, of_u[..., :inner]) @ vh)
    if of_vh is not None:
        terms.append(u @ _through_vectors(vh.mT, s, of_vh[..., :inner, :].mT).mT)
    return [sum(terms[1:], terms[0])]


def _singular_values_gradient(call: Call, grad: Tensor) -> Gradients:
    u, _, vh = apply_multi(SVD, call.inputs[0], full=False)
    return [u * grad.unsqueeze(-2) @ vh]


SVD = Op(
    "svd",
    _infer_svd,
    lambda a, full: np.linalg.svd(_finite(a), full),
    _svd_gradient,
    keeps_outputs=True,
)
SINGULAR_VALUES = Op(
    "singular_values",
    lambda a: _infer_svd(a, full=False)[1],
    lambda a: np.linalg.svdvals(_finite(a)),
    _singular_values_gradient,
    keeps=True,
)


def _infer_eigh(a: Spec) -> list[Spec]:
    require_matrices(a, square=True)
    return [a.with_shape(a.shape[:-1]), a]


def _eigh_gradient(call: Call, of_values: Tensor | None, of_vectors: Tensor | None) -> Gradients:
    values, vectors = call.outputs
    terms = [] if of_values is None else [vectors * of_values.unsqueeze(-2)]
    if of_vectors is not None:
        gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
        terms.append(vectors @ _turning(vectors, of_vectors, gaps * 2))
    return [sum(terms[1:], terms[0]) @ vectors.mT]


def _eigenvalues_gradient(call: Call, grad: Tensor) -> Gradients:
    vectors = apply_multi(EIGH, call.inputs[0])[1]
    return [vectors * grad.unsqueeze(-2) @ vectors.mT]


# These two read the lower triangle, and their gradients are symmetric.
EIGH = Op(
    "eigh",
    _infer_eigh,
    lambda a: np.linalg.eigh(_finite(np.tril(a))),
    _eigh_gradient,
    keeps_outputs=True,
)
EIGENVALUES = Op(
    "eigenvalues",
    lambda a: _infer_eigh(a)[0],
    lambda a: np.linalg.eigvalsh(_finite(np.tril(a))),
    _eigenvalues_gradient,
    keeps=True,
)


def are_significant(values: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    """Which singular values count towards the rank."""
    largest = cat([values, values.new_zeros((*values.shape[:-1], 1))], -1).amax(-1)
    return values > atol.maximum(rtol * largest).unsqueeze(-1)


def _pseudo_inverse(a: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    u, s, vh = apply_multi(SVD, a, full=False)
    reciprocals = s.reciprocal().where(are_significant(s, atol, rtol), 0)
    return vh.mT * reciprocals.unsqueeze(-2) @ u.mT


def _pseudo_inverse_gradient(call: Call, grad: Tensor) -> Gradients:
    # Golub and Pereyra's, which unlike the SVD's own is finite where singular values repeat.
    # The brackets keep each square matrix as small as the columns are few.
    a, p = call.inputs[0], call.output
    beyond_range = grad.mT @ (p @ p.mT)
    beyond_range = beyond_range - a @ (p @ beyond_range)
    within = p @ grad.mT
    return beyond_range + p.mT @ (within - within @ (p @ a) - within.mT), None, None


PSEUDO_INVERSE = Composite(
    "pseudo_inverse",
    _pseudo_inverse,
    gradient=_pseudo_inverse_gradient,
    keeps=(0,),
    keeps_outputs=True,
)

# The [7/7] Pade approximant of exp, which is exact to float64 for a 1-norm below 0.95 (Higham).
_PADE = [comb(7, k) / perm(14, k) for k in range(8)]


def _combination(weights: Sequence[float], matrices: Sequence[Array]) -> Array:
    return np.asarray(sum(weight * each for weight, each in zip(weights, matrices, strict=True)))


def _matrix_exp(a: Array) -> Array:
    """exp(A) = exp(A / 2**k) ** (2**k), with a k for each matrix."""
    norms = np.abs(a).sum(-2, np.float64, keepdims=True).max(-1, keepdims=True, initial=0)
    is_finite = np.isfinite(norms)
    halvings = np.frexp(np.where(is_finite, norms, 0) / 0.95)[1].clip(min=0)
    x = np.ldexp(np.where(is_finite, a, 0).astype(np.float64), -halvings)
    powers = [np.eye(a.shape[-1]), x @ x]
    powers += [fourth := powers[1] @ powers[1], fourth @ powers[1]]
    even, odd = _combination(_PADE[::2], powers), x @ _combination(_PADE[1::2], powers)
    result = np.linalg.solve(even - odd, even + odd)
    for step in range(halvings.max(initial=0)):
        result = np.where(step < halvings, result @ result, result)
    return np.where(is_finite, result, np.nan).astype(a.dtype)


def _matrix_exp_gradient(call: Call, grad: Tensor) -> Gradients:
    # The corner of exp([[A', G], [0, A']]). It is linear in G, whose size must not add halvings.
    a, size = call.inputs[0].mT, grad.shape[-1]
    scale = grad.detach().abs().sum((-2, -1), keepdim=True)
    scale = scale.masked_fill(scale == 0, 1)
    blocks = cat([cat([a, grad / scale], -1), cat([a.new_zeros(a.shape), a], -1)], -2)
    return [apply(MATRIX_EXP, blocks)[..., :size, size:] * scale]


MATRIX_EXP: Op = Op(
    "matrix_exp", lambda a: _infer_eigh(a)[1], _matrix_exp, _matrix_exp_gradient, keeps=True
)
