"""ONNX's Attention, with its cache, its windows and grouped queries."""

from __future__ import annotations

from math import inf

from onnx import TensorProto

from wingrad.core.dim import differ
from wingrad.core.dtype import bool_, float64
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.registry import importer
from wingrad.ops.attention import (
    EVERY_KEY,
    Band,
    default_scale,
    grouped_attention,
    guarded_softmax,
    masked_scores,
    masking_of,
)
from wingrad.ops.creation import arange
from wingrad.ops.joining import cat


@importer("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    """`lengths` counts each sample's keys in a cache of fixed size, whose last are the queries'."""
    if not q.ndim == k.ndim == v.ndim or q.ndim not in (3, 4):
        raise ShapeError(f"Q, K and V must all have 3 or 4 axes, not {q.ndim}, {k.ndim}, {v.ndim}")
    if (past_key is None) != (past_value is None) or not (past_key is None or lengths is None):
        raise ArgumentError("a cache is past_key with past_value, or else nonpad_kv_seqlen")
    if min(left_window_size, right_window_size) < -1:
        raise ArgumentError("the size of a window must be -1, for none, or at least 0")
    if is_flat := q.ndim == 3:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past, k, v = past_key.shape[2], cat([past_key, k], 2), cat([past_value, v], 2)

    before = None if left_window_size < 0 else past - left_window_size
    after = past if is_causal else None if right_window_size < 0 else past + right_window_size
    band, masks = (before, after), [] if mask is None else [_padded(mask, q, k.shape[2])]
    if lengths is not None:
        band, masks = EVERY_KEY, [*masks, _within(lengths, q.shape[2], k.shape[2], band)]

    if outputs < 4 and softcap <= 0 and softmax_precision != TensorProto.DOUBLE:
        results = [grouped_attention(q, k, v.to(q.dtype), *masks, scale=scale, band=band), k, v]
    else:  # the scores are wanted, or need more than masks
        keys, values = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = (q * (default_scale(q) if scale is None else scale)) @ keys.mT
        capped = (scores / softcap).tanh() * softcap if softcap > 0 else scores
        masked = masked_scores(capped, masks, masking_of(masks), -inf, band)
        dtype = float64 if softmax_precision == TensorProto.DOUBLE else q.dtype
        weights = guarded_softmax(masked.to(dtype)).to(q.dtype)
        stages = {1: capped, 2: masked, 3: weights}
        results = [weights @ values.to(q.dtype), k, v, stages.get(qk_matmul_output_mode, scores)]
    if is_flat:
        results[0] = results[0].transpose(1, 2).flatten(2)
    return tuple(results[:outputs])


def _heads(x: Tensor, count: int | None) -> Tensor:
    if not count or count < 0 or differ(x.shape[2] % count, 0):
        raise ShapeError(
            f"inputs with 3 axes need q_num_heads and kv_num_heads that divide their features, "
            f"not {count} for {x.shape[2]}"
        )
    return x.unflatten(2, (count, x.shape[2] // count)).transpose(1, 2)


def _padded(mask: Tensor, like: Tensor, keys: int) -> Tensor:
    """A mask hides the keys past its end."""
    mask, hidden = (mask, False) if mask.dtype is bool_ else (mask.to(like.dtype), -inf)
    if not mask.ndim or not keys - mask.shape[-1]:
        return mask
    return cat([mask, mask.new_full((*mask.shape[:-1], keys - mask.shape[-1]), hidden)], -1)


def _within(lengths: Tensor, queries: int, keys: int, band: Band) -> Tensor:
    """Which keys each sample has, and its queries see within a band that moves with its length."""
    lengths = lengths.reshape(-1, 1, 1, 1)
    columns, rows = (arange(size, device=lengths.device) for size in (keys, queries))
    shown, own = columns < lengths, rows.unsqueeze(1) + (lengths - queries)
    if band[0] is not None:
        shown = shown & (columns >= own + band[0])
    return shown if band[1] is None else shown & (columns <= own + band[1])
