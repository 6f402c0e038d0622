"""The fused inference of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`."""

from __future__ import annotations

from math import inf
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.nn.functional import linear, scaled_dot_product_attention
from wingrad.ops.activations import gelu, relu
from wingrad.ops.normalization import layer_norm

_OF_KEYS = 1  # ATen's number for a mask of (batch, keys)


@lowers(aten._native_multi_head_attention.default)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    mask: Tensor | None,
    needs_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> tuple[Any, ...]:
    """The mask hides a key wherever it is not zero."""
    parts = map(linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    q, k, v = (each.unflatten(2, (heads, width // heads)).transpose(1, 2) for each in parts)
    if mask is not None:
        mask = mask.bool()[:, None, None] if mask_type == _OF_KEYS else mask.bool()

    def weights() -> Tensor:
        if not needs_weights:
            return query.new_zeros(0)
        scores: Tensor = q @ k.mT * (width // heads) ** -0.5
        shares = (scores if mask is None else scores.masked_fill(mask, -inf)).softmax(-1)
        return shares.mean(1) if averages_weights else shares

    mixed = scaled_dot_product_attention(q, k, v, None if mask is None else ~mask)
    return linear(mixed.transpose(1, 2).flatten(2), output_weight, output_bias), weights


@lowers(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    uses_gelu, norms_first, eps = arguments[6:9]
    first_norm, second_norm, widening, narrowing = (
        arguments[at : at + 2] for at in (9, 11, 13, 15)
    )
    mask, mask_type = arguments[17:]
    attention: list[Any] = [*arguments[:6], mask, False, False, mask_type]

    def attend(x: Tensor) -> Tensor:
        result: Tensor = multi_head_attention(x, x, x, *attention)[0]
        return result

    def feed_forward(x: Tensor) -> Tensor:
        hidden = linear(x, *widening)
        return linear(gelu(hidden) if uses_gelu else relu(hidden), *narrowing)

    for block, (weight, bias) in (attend, first_norm), (feed_forward, second_norm):
        if norms_first:
            x = x + block(layer_norm(x, weight, bias, eps))
        else:
            x = layer_norm(x + block(x), weight, bias, eps)
    return x
