"""A transformer's norms, with the residual add or the embeddings before them."""

from __future__ import annotations

from typing import Any

from wingrad.core.dtype import int32
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.onnx.importers.indexing import gather
from wingrad.onnx.importers.normalization import layer_normalization, rms_normalization
from wingrad.onnx.importers.quantization import dequantize_linear
from wingrad.onnx.registry import importer, microsoft_importer
from wingrad.ops.creation import arange, graph_of


# ONNX Runtime writes this one into the default domain, though ONNX has no such operator.
@importer("SimplifiedLayerNormalization", weights=(1,), attributes_of=rms_normalization)
def simplified_layer_normalization(x: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
    return rms_normalization(x, weight, **attrs)


def _total(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """The bias goes first, as it is that of the layer which made one of the two."""
    return (x if bias is None else x + bias) + skip


@microsoft_importer("SkipLayerNormalization", weights=(0, 1, 2, 3, 4))
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    weight: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    outputs: int,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    """The result, the mean, the reciprocal of the deviation, and the sum that was normalised."""
    total = _total(x, skip, bias)
    results = layer_normalization(total, weight, shift, outputs=outputs, epsilon=epsilon)
    return results if outputs == 1 else (*results, total)


@microsoft_importer("SkipSimplifiedLayerNormalization", weights=(0, 1, 2, 3))
def skip_simplified_layer_normalization(
    x: Tensor,
    skip: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    outputs: int,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _total(x, skip, bias)
    y = rms_normalization(total, weight, epsilon=epsilon)
    if outputs == 1:
        return (y,)
    factor = ((total * total).mean(-1, keepdim=True) + epsilon).rsqrt()
    return y, factor.new_zeros(factor.shape), factor, total


@microsoft_importer("EmbedLayerNormalization", weights=(2, 3, 4, 5, 6))
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    weight: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # 0 if the second output is not read
) -> tuple[Tensor, ...]:
    """The normalised embeddings, the length of each sentence, and the embeddings' plain sum."""
    rows = _rows(ids, position_ids, segment_ids, words, positions, segments)
    total = sum(rows[1:], rows[0])
    (y,) = layer_normalization(total, weight, shift, outputs=1, epsilon=epsilon)
    return y, _lengths(ids, mask), total


@microsoft_importer("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    weight: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    words_scale: Tensor,
    positions_scale: Tensor,
    segments_scale: Tensor | None,
    weight_scale: Tensor,
    shift_scale: Tensor,
    words_zero: Tensor,
    positions_zero: Tensor,
    segments_zero: Tensor | None,
    weight_zero: Tensor,
    shift_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    rows = _rows(ids, None, segment_ids, words, positions, segments)
    total = dequantize_linear(rows[0], words_scale, words_zero)
    total = total + dequantize_linear(rows[1], positions_scale, positions_zero)
    if segments is not None:
        if segments_scale is None:
            raise ArgumentError("the segments' embeddings have no scale")
        total = total + dequantize_linear(rows[2], segments_scale, segments_zero)
    weight = dequantize_linear(weight, weight_scale, weight_zero)
    shift = dequantize_linear(shift, shift_scale, shift_zero)
    (y,) = layer_normalization(total, weight, shift, outputs=1, epsilon=epsilon)
    return y, _lengths(ids, mask)


def _rows(
    ids: Tensor,
    position_ids: Tensor | None,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
) -> list[Tensor]:
    """What each token finds in each of the tables."""
    if ids.ndim != 2:
        raise ShapeError(f"input_ids must have the shape (batch, length), not {ids.shape}")
    if (segment_ids is None) != (segments is None):
        raise ArgumentError("segment_ids and segment_embedding must be given together")
    if position_ids is None:
        with graph_of(ids):
            position_ids = arange(ids.shape[1], device=ids.device)
    pairs = (words, ids), (positions, position_ids), (segments, segment_ids)
    return [gather(table, at) for table, at in pairs if table is not None and at is not None]


def _lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return ids.new_zeros(ids.shape[:1], dtype=int32)
    return (mask == 1).sum(1, dtype=int32)
