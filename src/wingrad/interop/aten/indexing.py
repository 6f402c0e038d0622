"""Gathering and scattering by tensors of indices."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.nn import functional
from wingrad.ops import gathering

lowers(aten.index_select.default)(gathering.index_select)


@lowers(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    return gathering.gather(x, dim, index)


@lowers(aten.scatter.src, aten.scatter.value)
def scatter(x: Tensor, dim: int, index: Tensor, source: Tensor | float) -> Tensor:
    return gathering.scatter(x, dim, index, source)


@lowers(aten.embedding.default)
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    return functional.embedding(indices, weight, None if padding_idx == -1 else padding_idx)


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    if scale_grad_by_freq:
        decline("scale_grad_by_freq")
    indices, grad = indices.reshape(-1), grad.reshape(-1, grad.shape[-1])
    if padding_idx >= 0:
        grad = grad.masked_fill((indices == padding_idx).unsqueeze(1), 0)
    return gathering.index_add(grad.new_zeros(rows, grad.shape[1]), 0, indices, grad)
