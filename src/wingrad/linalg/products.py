"""Products of vectors, and chains, powers and exponentials of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from wingrad.core.dim import differ, known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import int64
from wingrad.core.spec import broadcast_shapes, require_same_dtype
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.linalg.factorizations import as_matrices
from wingrad.linalg.systems import inv
from wingrad.ops.decompositions import MATRIX_EXP
from wingrad.ops.joining import cat, stack
from wingrad.ops.linalg import matmul
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import as_size, existing_axis
from wingrad.ops.solving import identity_like


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the 3-vectors along `dim`. The other dimensions broadcast."""
    a, b = (require_tensor(x, "cross") for x in (input, other))
    require_same_dtype(a._spec, b._spec)
    axis = existing_axis("cross", dim, a.ndim)
    if a.ndim != b.ndim or differ(a.shape[axis], 3) or differ(b.shape[axis], 3):
        raise ShapeError(
            f"cross of {a._spec}, {b._spec}: both need as many dimensions, with the size 3 in "
            f"dimension {dim}"
        )
    u, v = a.unbind(axis), b.unbind(axis)
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of the vectors along `dim`, after broadcasting."""
    require_same_dtype(*(require_tensor(each, "vecdot")._spec for each in (x, y)))
    return (x * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`wg.diagonal`, but of the last two dimensions by default."""
    return require_tensor(A, "diagonal").diagonal(offset, dim1, dim2)


def _cheapest_product(matrices: Sequence[Tensor]) -> Tensor:
    sizes, count = [*(each.shape[0] for each in matrices), matrices[-1].shape[1]], len(matrices)
    if not known(*sizes):
        return reduce(matmul, matrices)
    best = {(i, i + 1): (0, i) for i in range(count)}  # a range's cost, and where it is cut
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Tensor:
        cut = best[i, j][1]
        return matrices[i] if j == i + 1 else product(i, cut) @ product(cut, j)

    return product(0, count)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, bracketed for the fewest multiplications. Ends may be vectors."""
    if len(tensors) < 2:
        raise ArgumentError(f"multi_dot needs at least two tensors, not {len(tensors)}")
    first, *middle, last = (require_tensor(each, "multi_dot") for each in tensors)
    matrices = [first[None] if first.ndim == 1 else first, *middle]
    matrices.append(last[:, None] if last.ndim == 1 else last)
    are_matrices = all(each.ndim == 2 for each in matrices)
    if not are_matrices or any(differ(a.shape[1], b.shape[0]) for a, b in pairwise(matrices)):
        raise ShapeError(
            f"multi_dot of {', '.join(str(each._spec) for each in tensors)}: each must be a matrix "
            "with as many columns as the next has rows; only the ends may be vectors"
        )
    return _cheapest_product(matrices).reshape(first.shape[:-1] + last.shape[1:])


def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies, by repeated squaring. A negative `n` takes the inverse first."""
    if differ(*as_matrices(input, "matrix_power").shape[-2:]):
        raise ShapeError(f"matrix_power takes square matrices, not {input._spec}")
    if (n := as_size(n)) < 0:
        return matrix_power(inv(input), -n)
    if n == 0:  # on the tape, with a gradient of zero
        return identity_like(input).where(input.new_ones(()).bool(), input)
    result = input.clone()
    for bit in f"{n:b}"[1:]:
        result = result @ result @ input if bit == "1" else result @ result
    return result


def matrix_exp(input: Tensor) -> Tensor:
    """The sum of `matrix_power(input, k) / k!`, computed in float64 by scaling and squaring."""
    return apply(MATRIX_EXP, input)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to `N - 1` of each entry, as a new last dimension. By default it is square."""
    x = require_tensor(x, "vander")
    column = (x if x.is_floating_point() else x.to(int64)).reshape(*(x.shape or (1,)), 1)
    count = column.shape[-2] if N is None else as_size(N)
    if count < 1:
        raise ArgumentError(f"vander: N must be positive, not {count}")
    powers = column.expand(broadcast_shapes(column.shape, (count - 1,))).cumprod(-1)
    return cat([column.new_ones(column.shape), powers], -1)
