"""Attention with several heads, as `nn.MultiheadAttention` computes it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wingrad.core.dim import differ
from wingrad.core.dtype import bool_
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.nn.functional.dense import linear
from wingrad.nn.functional.dropping import check_probability, dropout
from wingrad.nn.functional.support import alike
from wingrad.ops.attention import CAUSAL, EVERY_KEY, attention, attention_weights
from wingrad.ops.joining import cat
from wingrad.ops.promotion import require_tensor


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`nn.MultiheadAttention` with weights of your own, for inputs (length, batch, features).

    `static_k` and `static_v`, each (batch * num_heads, S, head_dim), replace the projected keys
    and values.
    """
    name = "multi_head_attention_forward"
    given = (q_proj_weight, k_proj_weight, v_proj_weight)
    weights = [
        each
        for each in (given if use_separate_proj_weight else [in_proj_weight])
        if each is not None
    ]
    if len(weights) != (3 if use_separate_proj_weight else 1):
        raise ArgumentError(
            f"{name} needs in_proj_weight, or with use_separate_proj_weight all of q_proj_weight, "
            "k_proj_weight and v_proj_weight"
        )
    if (bias_k is None) != (bias_v is None):
        raise ArgumentError(f"{name} takes both of bias_k and bias_v, or neither")
    check_heads(embed_dim_to_check, num_heads)
    check_probability(dropout_p)
    widths = embed_dim_to_check, weights[len(weights) // 2].shape[-1], weights[-1].shape[-1]
    check_inputs(name, (query, key, value), widths, batch_first=False)
    is_time_first = query.ndim == 3
    queries, *pair = in_heads((query, key, value), weights, in_proj_bias, num_heads, is_time_first)
    keys, values = (
        own if static is None else static.unflatten(0, own.shape[:-2])
        for own, static in zip(pair, (static_k, static_v), strict=True)
    )
    mixed, shares = attend(
        *(queries, keys, values),
        extra_keys(queries, bias_k, bias_v, add_zero_attn),
        masks_for(queries, keys, attn_mask, key_padding_mask),
        is_causal=is_causal,
        dropout_p=dropout_p if training else 0.0,
        need_weights=need_weights,
        average=average_attn_weights,
    )
    return linear(joined_heads(mixed, is_time_first), out_proj_weight, out_proj_bias), shares


def check_heads(width: int, heads: int) -> None:
    if width < 1 or heads < 1 or width % heads:
        raise ArgumentError(f"the width {width} must be a positive multiple of the {heads} heads")


def check_inputs(name: str, inputs: Sequence[Tensor], widths: Shape, batch_first: bool) -> None:
    query, key, value = (require_tensor(x, name).shape for x in inputs)
    if len(query) in (2, 3) and len(key) == len(query):
        batch_axis = 0 if batch_first else 1
        if (
            alike(query, (*query[:-1], widths[0]))
            and alike(key, (*key[:-1], widths[1]))
            and alike(value, (*key[:-1], widths[2]))
            and not (len(query) == 3 and differ(query[batch_axis], key[batch_axis]))
        ):
            return
    targets, sources = (f"batch, {n}" if batch_first else f"{n}, batch" for n in "LS")
    raise ShapeError(
        f"{name} takes a query ({targets}, {widths[0]}), a key ({sources}, {widths[1]}) and a "
        f"value ({sources}, {widths[2]}), or all three without the batch, not {query}, {key} and "
        f"{value}"
    )


def in_heads(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    bias: Tensor | None,
    heads: int,
    is_time_first: bool,
) -> list[Tensor]:
    """Queries, keys and values (..., heads, length, head_dim), by three weights or a joint one."""
    if len(weights) == 1 and inputs[0] is inputs[1] is inputs[2]:
        projected = linear(inputs[0], weights[0], bias).chunk(3, -1)
    else:
        biases = [None] * 3 if bias is None else bias.chunk(3)
        each = weights[0].chunk(3) if len(weights) == 1 else weights
        projected = tuple(map(linear, inputs, each, biases))
    return [_split(x.transpose(0, 1) if is_time_first else x, heads) for x in projected]


def joined_heads(mixed: Tensor, is_time_first: bool) -> Tensor:
    return mixed.movedim(-2, 0 if is_time_first else -3).flatten(-2)


def extra_keys(
    queries: Tensor, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool
) -> list[tuple[Tensor, Tensor]]:
    """The learnt key and the key of zeros, each with its value. No mask hides them."""
    *batch, heads, _, width = queries.shape
    pairs = (
        [] if bias_k is None or bias_v is None else [(bias_k.reshape(1, -1), bias_v.reshape(1, -1))]
    )
    if add_zero_attn:
        pairs.append((zeros := queries.new_zeros(1, heads * width), zeros))
    shape = (*batch, heads, 1, width)
    return [(_split(k, heads).expand(shape), _split(v, heads).expand(shape)) for k, v in pairs]


def masks_for(
    queries: Tensor, keys: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None
) -> list[Tensor]:
    """What to add to the scores (batch, heads, L, S). The masks' sum would be as large as those."""
    (*batch, heads, targets, _), sources = queries.shape, keys.shape[-2]
    masks = []
    if attn_mask is not None:
        shapes = (targets, sources), (math.prod(batch) * heads, targets, sources)
        mask = _additive("attn_mask", attn_mask, queries, *shapes)
        masks.append(mask if mask.ndim == 2 else mask.reshape(*batch, heads, targets, sources))
    if key_padding_mask is not None:
        mask = _additive("key_padding_mask", key_padding_mask, queries, (*batch, sources))
        masks.append(mask.reshape(*batch, 1, 1, sources))
    return masks


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    extras: Sequence[tuple[Tensor, Tensor]],
    masks: Sequence[Tensor],
    *,
    is_causal: bool,
    dropout_p: float,
    need_weights: bool,
    average: bool,
) -> tuple[Tensor, Tensor | None]:
    band = CAUSAL if is_causal and not extras else EVERY_KEY
    if is_causal and extras:  # a band would hide the extra keys too
        masks = [*masks, keys.new_full((queries.shape[-2], keys.shape[-2]), -math.inf).triu(1)]
    for key, value in extras:
        keys, values = cat([keys, key], -2), cat([values, value], -2)
        masks = [cat([mask, mask.new_zeros(*mask.shape[:-1], 1)], -1) for mask in masks]
    if not need_weights:
        return attention(queries, keys, values, *masks, band=band, dropout=dropout_p), None
    weights = dropout(attention_weights(queries, keys, *masks, band=band), dropout_p)
    return weights @ values, weights.mean(-3) if average else weights


def _split(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(-2, -3)


def _additive(name: str, mask: Tensor, like: Tensor, *shapes: Shape) -> Tensor:
    require_tensor(mask, name)
    if not any(alike(mask.shape, shape) for shape in shapes):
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
