"""Linear and Embedding."""

from __future__ import annotations

from typing import Self

import wingrad.nn.functional as F
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.nn import init
from wingrad.nn.functional.dense import padding_row
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter


class Linear(Module):
    """(..., in_features) to (..., out_features), as `input @ weight.T + bias`."""

    _shown = ("in_features", "out_features", "bias")
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank((out_features, in_features), device, dtype)
        self.register_parameter("bias", blank((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_layer(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors. The row `padding_idx` starts as zeros and gets no gradient."""

    _shown_first = ("num_embeddings", "embedding_dim")
    _shown = ("padding_idx",)

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        _weight: Tensor | None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, shape[0])
        if _weight is None:
            self.weight = blank(shape, device, dtype)
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight)
        else:
            raise ShapeError(f"the table must have the shape {shape}, not {_weight.shape}")

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        if embeddings.ndim != 2:
            raise ShapeError(f"the table must be (rows, features), not {embeddings.shape}")
        rows, features = embeddings.shape
        return cls(rows, features, padding_idx, _weight=embeddings).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)
