"""Products in which each group of rows has a matrix of its own, as in a mixture of experts.

The groups follow each other, and `ends` has the row before which each one stops, in rising order.
Rows after the last end belong to no group. No shape depends on the ends.
"""

from __future__ import annotations

from wingrad.core.composite import Composite
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import int64
from wingrad.core.op import Call, Gradients
from wingrad.core.spec import Spec, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.elementwise import where
from wingrad.ops.scans import delayed


def _require_ends(ends: Spec) -> None:
    if ends.dtype is not int64 or ends.ndim != 1:
        raise DTypeError(f"the groups' ends must be a vector of int64, not {ends}")


def _infer_matmul(x: Spec, weights: Spec, ends: Spec) -> Spec:
    require_float(x, weights)
    _require_ends(ends)
    needed = *ends.shape, *x.shape[1:]
    if (x.ndim, weights.ndim) != (2, 3) or any(map(differ, weights.shape, needed)):
        raise ShapeError("the shapes must be (rows, depth), (groups, depth, columns) and (groups,)")
    return x.with_shape((x.shape[0], weights.shape[2]))


def _infer_outer(x: Spec, y: Spec, ends: Spec) -> Spec:
    require_float(x, y)
    _require_ends(ends)
    if (x.ndim, y.ndim) != (2, 2) or differ(x.shape[0], y.shape[0]):
        raise ShapeError("it takes two matrices with as many rows as each other")
    return x.with_shape((ends.shape[0], x.shape[1], y.shape[1]))


def _own_rows(x: Tensor, ends: Tensor) -> Tensor:
    """For each group, `x` with zeros in the rows of the others."""
    with graph_of(x):
        rows = arange(x.shape[-2], device=x.device)
    is_own = (rows >= delayed(ends, 0, 0).unsqueeze(1)) & (rows < ends.unsqueeze(1))
    return where(is_own.unsqueeze(2), x, 0)


def _matmul_gradient(call: Call, grad: Tensor) -> Gradients:
    x, weights, ends = call.inputs
    return (
        apply(GROUPED_MATMUL, grad, weights.mT, ends) if call.needs[0] else None,
        apply(GROUPED_OUTER, x, grad, ends) if call.needs[1] else None,
        None,
    )


# Each row of `x` times its group's matrix in `weights`.
GROUPED_MATMUL: Composite = Composite(
    "grouped_matmul",
    lambda x, weights, ends: _own_rows(x @ weights, ends).sum(0),
    infer=_infer_matmul,
    gradient=_matmul_gradient,
    keeps=True,
)
# For each group, the sum of the outer products of its rows in `x` and in `y`.
GROUPED_OUTER = Composite(
    "grouped_outer",
    lambda x, y, ends: _own_rows(x, ends).mT @ _own_rows(y, ends),
    infer=_infer_outer,
)
