"""Multi-head attention."""

from __future__ import annotations

import math

from wingrad.core.dim import differ
from wingrad.core.dtype import DType, bool_
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.nn import init
from wingrad.nn.functional.dense import linear
from wingrad.nn.functional.dropping import check_probability, dropout
from wingrad.nn.layers.dense import Linear
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module
from wingrad.ops.attention import CAUSAL, EVERY_KEY, attention, attention_weights
from wingrad.ops.joining import cat
from wingrad.ops.promotion import require_tensor


class MultiheadAttention(Module):
    """Queries (L, batch, embed_dim) attend to keys (S, batch, kdim) with values (S, batch, vdim).

    `attn_mask` is (L, S) or (batch * num_heads, L, S), and `key_padding_mask` (batch, S). A bool
    mask is True where a key is hidden; any other is added to the scores. A query that sees no key
    has weights of zero, so its output is `out_proj.bias`. With `need_weights=False` no scores are
    stored, and memory grows linearly with the length.
    """

    _shown_first = ("embed_dim", "num_heads")
    _shown = ("dropout", "batch_first")
    _uncalled = ("merge_masks",)

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        check_probability(dropout)
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ArgumentError(
                f"the width {embed_dim} must be a positive multiple of the {num_heads} heads"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_joined = self.kdim == self.vdim == embed_dim
        for name, shape, exists in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_joined),
            ("q_proj_weight", (embed_dim, embed_dim), not is_joined),
            ("k_proj_weight", (embed_dim, self.kdim), not is_joined),
            ("v_proj_weight", (embed_dim, self.vdim), not is_joined),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, blank(shape, device, dtype) if exists else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)
            elif name in ("in_proj_bias", "out_proj.bias"):
                init.zeros_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, shaped as `query`, and weights (batch, L, S) or (batch, num_heads, L, S)."""
        self._check_inputs(query, key, value)
        is_time_first = query.ndim == 3 and not self.batch_first
        queries, keys, values = (
            self._heads(x.transpose(0, 1) if is_time_first else x)
            for x in self._projected(query, key, value)
        )
        masks = _masks(queries, keys.shape[-2], attn_mask, key_padding_mask)
        band = CAUSAL if is_causal else EVERY_KEY
        if self.bias_k is not None or self.add_zero_attn:
            if is_causal:  # a band would hide the extra keys too
                masks.append(keys.new_full((queries.shape[-2], keys.shape[-2]), -math.inf).triu(1))
            band, (keys, values, masks) = EVERY_KEY, self._with_extra_keys(keys, values, masks)
        dropout_p = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            weights = dropout(attention_weights(queries, keys, *masks, band=band), dropout_p)
            mixed = weights @ values
            weights = weights.mean(-3) if average_attn_weights else weights
        else:
            mixed = attention(queries, keys, values, *masks, band=band, dropout=dropout_p)
        return self.out_proj(mixed.movedim(-2, 0 if is_time_first else -3).flatten(-2)), weights

    def _check_inputs(self, *inputs: Tensor) -> None:
        query, key, value = (require_tensor(x, "MultiheadAttention").shape for x in inputs)
        if len(query) in (2, 3) and len(key) == len(query):
            batch_axis = 0 if self.batch_first else 1
            if (
                _fits(query, (*query[:-1], self.embed_dim))
                and _fits(key, (*key[:-1], self.kdim))
                and _fits(value, (*key[:-1], self.vdim))
                and not (len(query) == 3 and differ(query[batch_axis], key[batch_axis]))
            ):
                return
        targets, sources = (f"batch, {n}" if self.batch_first else f"{n}, batch" for n in "LS")
        raise ShapeError(
            f"MultiheadAttention takes a query ({targets}, {self.embed_dim}), a key "
            f"({sources}, {self.kdim}) and a value ({sources}, {self.vdim}), or all three without "
            f"the batch, not {query}, {key} and {value}"
        )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        if self.in_proj_weight is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key is value:
            return linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return tuple(map(linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """(..., length, embed_dim) as (..., num_heads, length, head_dim)."""
        return x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(-2, -3)

    def _with_extra_keys(
        self, keys: Tensor, values: Tensor, masks: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Append the learnt key and the key of zeros, which no mask hides."""
        extras = [] if self.bias_k is None else [(self.bias_k[0], self.bias_v[0])]
        if self.add_zero_attn:
            extras.append((keys.new_zeros(1, self.embed_dim),) * 2)
        shape = (*keys.shape[:-2], 1, self.head_dim)
        for key, value in extras:
            keys = cat([keys, self._heads(key).expand(shape)], -2)
            values = cat([values, self._heads(value).expand(shape)], -2)
            masks = [cat([mask, mask.new_zeros(*mask.shape[:-1], 1)], -1) for mask in masks]
        return keys, values, masks


def _fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and not any(map(differ, shape, wanted))


def _masks(
    queries: Tensor, sources: int, attn_mask: Tensor | None, key_padding_mask: Tensor | None
) -> list[Tensor]:
    """What to add to the scores (batch, heads, L, S). The masks' sum would be as large as those."""
    *batch, heads, targets, _ = queries.shape
    masks = []
    if attn_mask is not None:
        shapes = (targets, sources), (math.prod(batch) * heads, targets, sources)
        mask = _additive("attn_mask", attn_mask, queries, *shapes)
        masks.append(mask if mask.ndim == 2 else mask.reshape(*batch, heads, targets, sources))
    if key_padding_mask is not None:
        mask = _additive("key_padding_mask", key_padding_mask, queries, (*batch, sources))
        masks.append(mask.reshape(*batch, 1, 1, sources))
    return masks


def _additive(name: str, mask: Tensor, like: Tensor, *shapes: Shape) -> Tensor:
    require_tensor(mask, name)
    if not any(_fits(mask.shape, shape) for shape in shapes):
        raise ShapeError(
            f"for these inputs, {name} must be {' or '.join(map(str, shapes))}, not {mask.shape}"
        )
    if mask.dtype is bool_:
        return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise DTypeError(
            f"{name} must be bool or floating-point, not {mask._spec}; "
            "pass a bool mask that is True where a key is hidden"
        )
    return mask.to(like.dtype)
