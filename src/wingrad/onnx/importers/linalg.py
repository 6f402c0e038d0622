"""Matrix products and determinants."""

from __future__ import annotations

from wingrad.core.dim import differ
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.onnx.registry import importer
from wingrad.ops.creation import arange
from wingrad.ops.einsum import einsum
from wingrad.ops.linalg import matmul
from wingrad.ops.sizes import require_stretches

importer("MatMul")(matmul)


@importer("Gemm", weights=(1, 2))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    if b.ndim != 2:
        raise ShapeError(f"the second input must be a matrix, not of the shape {b.shape}")
    result = _scaled(matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b), alpha)
    if c is not None and beta != 0:
        require_stretches(c.shape, result.shape)
        result = result + _scaled(c, beta)
    return result.to(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return (x if x.is_floating_point() else x.double()) * factor


@importer("Einsum")
def einstein_sum(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, *operands).to(operands[0].dtype)


@importer("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination, with the largest entry of each first column as the pivot."""
    if x.ndim < 2 or differ(*x.shape[-2:]):
        raise ShapeError(f"the input must hold square matrices, not have the shape {x.shape}")
    result = x.new_ones(x.shape[:-2])
    for size in range(x.shape[-1], 0, -1):
        best = x[..., :1].abs().argmax(-2, keepdim=True)
        pivot_row = x.take_along_dim(best, -2)
        others = x[..., :1, :].where(arange(1, size).unsqueeze(1) == best, x[..., 1:, :])
        pivot = pivot_row[..., :1]
        result = result * pivot.where(best == 0, -pivot)[..., 0, 0]  # a swap changes the sign
        factors = others[..., :1] / pivot.masked_fill(pivot == 0, 1)
        x = others[..., 1:] - factors * pivot_row[..., 1:]
    return result
