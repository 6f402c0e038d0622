"""The norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

from math import inf

from wingrad.core.dtype import DType
from wingrad.core.methods.arithmetic import Axes
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.linalg.factorizations import as_matrices, require_choice, svdvals
from wingrad.linalg.systems import inv_ex
from wingrad.ops import reductions
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import Sizes, as_sizes, distinct_axes

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, inf, -inf)


def _floats(input: Tensor, dtype: DType | None, function: str) -> Tensor:
    if not require_tensor(input, function).is_floating_point():
        raise DTypeError(f"{function} of {input._spec}: the input must be floating-point")
    return input.to(dtype) if dtype else input


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, with the gradient 0 at zero.

    The order 0 counts the entries that are not zero, and `inf` takes the largest magnitude.
    """
    if isinstance(ord, str):
        raise ArgumentError(f"the norm of a vector has a number as its order, not {ord!r}")
    return reductions.norm(_floats(x, dtype, "vector_norm"), ord, dim, keepdim)


def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sizes = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The norm of the matrices whose rows and columns are `dim`.

    "fro" is the root of the sum of squares, and "nuc" the sum of the singular values. 2 takes the
    largest of those, 1 the largest sum of a column's magnitudes and `inf` of a row's. A negative
    order takes the smallest.
    """
    require_choice("matrix_norm", "ord", ord, *_ORDERS)
    input = _floats(as_matrices(input, "matrix_norm"), dtype, "matrix_norm")
    axes = distinct_axes(dim, input.ndim)
    if len(axes) != 2:
        raise ArgumentError(f"matrix_norm: dim must name two dimensions, not {dim}")
    if ord == "fro":
        return vector_norm(input, 2, axes, keepdim)
    matrices = input.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        terms = svdvals(matrices)
    else:
        terms = matrices.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and terms.shape[-1] == 0):
        result = terms.sum(-1)
    else:
        result = terms.amax(-1) if ord > 0 else terms.amin(-1)
    return result.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else result


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` over one dimension or `matrix_norm` over two. By default, the 2-norm of all."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    axes = tuple(range(require_tensor(input, "norm").ndim)) if dim is None else as_sizes(dim)
    if len(axes) not in (1, 2):
        raise ShapeError(
            f"norm of {input._spec}: with an order, it takes one dimension or two, not {axes}; "
            "vector_norm takes any"
        )
    if len(axes) == 2 or isinstance(ord, str):
        return matrix_norm(input, ord, axes, keepdim, dtype=dtype)
    return vector_norm(input, ord, axes, keepdim, dtype=dtype)


def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """A matrix's `p`-norm times its inverse's: by how much solving may magnify an error."""
    require_choice("cond", "p", p, None, *_ORDERS)
    if 0 in as_matrices(input, "cond").shape[-2:]:
        return input.new_zeros(input.shape[:-2])
    if p is None or p in (2, -2):
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(input)
    product = matrix_norm(input, p) * matrix_norm(inverse.masked_fill(inverse.isnan(), 0), p)
    return product.masked_fill(info != 0, inf)
