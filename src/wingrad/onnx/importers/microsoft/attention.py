"""ONNX Runtime's attention, with or without its projection, and its rotary embedding."""

from __future__ import annotations

from typing import Any

from wingrad.core.dim import differ, equal
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.importers.indexing import gather
from wingrad.onnx.importers.microsoft.products import matmul_integer_to_float
from wingrad.onnx.registry import microsoft_importer, unsupported
from wingrad.ops.attention import EVERY_KEY, attention
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.elementwise import where
from wingrad.ops.joining import cat, stack


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: tuple[Tensor, Tensor] | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result with its heads joined, and all the keys and values so far."""
    q, k, v = (x if x.ndim == 4 else _heads(x, num_heads) for x in (q, k, v))
    earlier, masks = 0, [] if bias is None else [bias]
    if past is not None:
        earlier, k, v = past[0].shape[2], cat([past[0], k], 2), cat([past[1], v], 2)
    if mask is not None:
        shown = _shown(mask, q.shape[0], q.shape[2], k.shape[2])
        masks.append(where(shown, 0.0, mask_filter_value).to(q.dtype))
    band = (None, earlier) if unidirectional else EVERY_KEY
    y = attention(q, k, v, *masks, scale=scale or None, band=band)
    return y.transpose(1, 2).flatten(2), k, v


def _heads(x: Tensor, count: int) -> Tensor:
    if x.ndim != 3 or count < 1 or differ(x.shape[2] % count, 0):
        raise ShapeError(f"{x.shape} is not (batch, length, features) for num_heads={count}")
    return x.unflatten(2, (count, x.shape[2] // count)).transpose(1, 2)


def _shown(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Which keys each query sees, from flags or from the places where each sample's keys end."""
    if mask.ndim == 2:
        return mask[:, None, None] > 0
    if mask.ndim == 3:
        return mask[:, None] > 0
    if mask.ndim == 4:  # one for the longest sequence
        return mask[:, :, keys - queries : keys, :keys] > 0
    if mask.ndim == 1:
        with graph_of(mask):
            places = arange(keys, dtype=mask.dtype, device=mask.device)
        bounds = mask.reshape(-1, 1, 1, 1)
        if equal(mask.shape[0], batch):
            return places < bounds
        if equal(mask.shape[0], 2 * batch):  # the ends, and then the starts
            return (places < bounds[:batch]) & (places >= bounds[batch:])
        if equal(mask.shape[0], 3 * batch + 2):  # the ends, and then offsets for a GPU's kernel
            return places < bounds[:batch]
    raise ShapeError(f"a mask of the shape {mask.shape} does not fit a batch of {batch}")


def _attend_projected(
    projected: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Tensor | None,
    *,
    outputs: int,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Shape = (),
    rotary_embedding_dim: int = 0,  # only for do_rotary
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    """Queries, keys and values lie side by side. The caches of keys and values are stacked."""
    if do_rotary:
        unsupported("do_rotary", do_rotary)
    if past_present_share_buffer:
        unsupported("past_present_share_buffer", past_present_share_buffer)
    if past is not None and (past.ndim != 5 or differ(past.shape[0], 2)):
        raise ShapeError(f"past must be (2, batch, heads, length, features), not {past.shape}")
    y, *present = _attend(
        *_thirds(projected, qkv_hidden_sizes or (projected.shape[-1] // 3,) * 3),
        mask,
        bias,
        None if past is None else (past[0], past[1]),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return (y,) if outputs == 1 else (y, stack(present))


def _thirds(x: Tensor, sizes: Shape) -> tuple[Tensor, Tensor, Tensor]:
    if len(sizes) != 3 or differ(sum(sizes), x.shape[-1]):
        raise ShapeError(f"{x.shape[-1]} features are not queries, keys and values of {sizes}")
    q, k, v = x.split(sizes, -1)
    return q, k, v


@microsoft_importer("Attention", weights=(1, 2), attributes_of=_attend_projected)
def projecting_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,  # only for past_present_share_buffer
    **attrs: Any,
) -> tuple[Tensor, ...]:
    projected = x @ weight if bias is None else x @ weight + bias
    return _attend_projected(projected, mask, attention_bias, past, **attrs)


@microsoft_importer("QAttention", settings=(3, 4), weights=(2,), attributes_of=_attend_projected)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    projected = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _attend_projected(projected, mask, None, past, **attrs)


@microsoft_importer("MultiHeadAttention", weights=(3,), attributes_of=_attend)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    """Keys and values with four axes come from a cache, and so have their bias already."""
    if past_length is not None or beams is not None:
        raise ArgumentError("past_sequence_length and cache_indirection are not supported")
    if (past_key is None) != (past_value is None):
        raise ArgumentError("past_key and past_value must be given together")
    if k is None:
        q, k, v = _unpacked(q, 3)
    elif v is None:
        k, v = _unpacked(k, 2)
    if bias is not None:
        biases = _thirds(bias, (q.shape[-1], q.shape[-1], bias.shape[-1] - 2 * q.shape[-1]))
        q, k, v = (x + b if x.ndim == 3 else x for x, b in zip((q, k, v), biases, strict=True))
    past = None if past_key is None or past_value is None else (past_key, past_value)
    return _attend(q, k, v, mask, attention_bias, past, **attrs)


def _unpacked(x: Tensor, count: int) -> list[Tensor]:
    if x.ndim != 5 or differ(x.shape[3], count):
        raise ShapeError(
            f"a packed input must be (batch, length, heads, {count}, features), not {x.shape}"
        )
    return [part.flatten(2) for part in x.unbind(3)]


@microsoft_importer("RotaryEmbedding", settings=(2, 3))
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,  # it only lets a sequence be longer than the tables
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """`positions` is (batch, length), or one number: that of the first token."""
    if scale != 1:
        unsupported("scale", scale)
    if cosines.ndim != 2 or not (pairs := rotary_embedding_dim // 2 or cosines.shape[1]):
        raise ShapeError(f"the tables must be (positions, pairs), not {cosines.shape}")
    heads = x if x.ndim == 4 else _heads(x, num_heads or x.shape[-1] // (2 * pairs))
    if positions.ndim < 2:
        with graph_of(x):
            positions = positions.reshape(1, 1) + arange(heads.shape[2], device=x.device)
    cos, sin = (gather(table[:, :pairs], positions).unsqueeze(1) for table in (cosines, sines))
    axis, split = (-1, (pairs, 2)) if interleaved else (-2, (2, pairs))
    a, b = heads[..., : 2 * pairs].unflatten(-1, split).unbind(axis)
    y = stack([a * cos - b * sin, b * cos + a * sin], axis).flatten(-2)
    if 2 * pairs < heads.shape[-1]:
        y = cat([y, heads[..., 2 * pairs :]], -1)
    return y if x.ndim == 4 else y.transpose(1, 2).flatten(2)
