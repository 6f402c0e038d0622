"""Tables of vectors."""

from __future__ import annotations

from typing import Self

import wingrad.nn.functional as F
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn import init
from wingrad.nn.functional.embeddings import padding_row
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter


class _Table(Module):
    _shown_first = ("num_embeddings", "embedding_dim")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, shape[0])
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = blank(shape, device, dtype).requires_grad_(not _freeze)
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight, not _freeze)
        else:
            raise ShapeError(f"the table must have the shape {shape}, not {_weight.shape}")

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, with zeros at `padding_idx`."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0


class Embedding(_Table):
    """Indices of any shape to their rows (..., embedding_dim) of a table. See `F.embedding`.

    The row `padding_idx` starts as zeros and gets no gradient.
    """

    _shown = ("padding_idx",)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer on the memory of the table `embeddings`, which it trains unless `freeze`."""
        options = *_size_of(embeddings), padding_idx, max_norm, norm_type, scale_grad_by_freq
        return cls(*options, sparse, _weight=embeddings).requires_grad_(not freeze)

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)


class EmbeddingBag(_Table):
    """Bags of indices to the sum, mean or maximum of their rows, as (bags, embedding_dim).

    `F.embedding_bag` describes the inputs.
    """

    _shown = ("mode", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer on the memory of the table `embeddings`, which it trains unless `freeze`."""
        options = *_size_of(embeddings), max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer = cls(*options, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)


def _size_of(table: Tensor) -> tuple[int, int]:
    if table.ndim != 2:
        raise ShapeError(f"the table must be (rows, features), not {table.shape}")
    return table.shape[0], table.shape[1]
