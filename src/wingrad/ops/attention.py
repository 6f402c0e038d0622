"""Scaled dot-product attention, as one op so that a backend need not store the scores."""

from __future__ import annotations

import math
from typing import Any, Literal

from wingrad.core.composite import Composite
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply
from wingrad.core.dtype import bool_
from wingrad.core.mode import mode
from wingrad.core.spec import Spec, broadcast_shapes, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.creation import arange, graph_of

__all__: list[str] = []

# What a mask does. The first two are arithmetic on the scores. The others take a bool mask: where
# it is False, "select" puts `fill` in place of a score; where it is True, "blank" zeroes a weight.
Masking = Literal["add", "multiply", "select", "blank"]
# Which rows of weights are zeros in place of NaN: none, those whose scores are all -inf, or all.
Guard = Literal["none", "hidden", "nan"]


def _infer(
    query: Spec, key: Spec, value: Spec, *masks: Spec, masking: tuple[Masking, ...], **_: Any
) -> Spec:
    require_float(query, key, value)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError("the query, the key and the value need at least two dimensions")
    if differ(query.shape[-1], key.shape[-1]):
        raise ShapeError(f"a query has {query.shape[-1]} features, but a key {key.shape[-1]}")
    scores = (*broadcast_shapes(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
    for mask, how in zip(masks, masking, strict=True):
        if mask.dtype is not (dtype := query.dtype if how in ("add", "multiply") else bool_):
            raise DTypeError(f"a mask to {how} must be {dtype.name}, not {mask.dtype.name}")
        scores = broadcast_shapes(scores, mask.shape)
    if differ(scores[-1], value.shape[-2]):
        raise ShapeError(f"there are {scores[-1]} keys, but {value.shape[-2]} values")
    batch = broadcast_shapes(scores[:-2], value.shape[:-2])
    return query.with_shape((*batch, scores[-2], value.shape[-1]))


def attention_weights(
    query: Tensor,
    key: Tensor,
    *masks: Tensor,
    scale: float,
    masking: tuple[Masking, ...],
    fill: float,
    is_causal: bool,
    guard: Guard,
) -> Tensor:
    """The share (..., L, S) that each query gives to each key. The masks apply in their order."""
    scores = (query * scale) @ key.transpose(-2, -1)
    if is_causal:
        with graph_of(scores):
            queries, keys = (arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = scores.where(keys <= queries.unsqueeze(1), -math.inf)
    for mask, how in zip(masks, masking, strict=True):
        if how == "select":
            scores = scores.where(mask, fill)
        elif how != "blank":
            scores = scores + mask if how == "add" else scores * mask
    if guard == "hidden":
        # The softmax of a row of -inf is NaN, as is its gradient, so such rows go round it.
        sees_a_key = (scores != -math.inf).any(-1, keepdim=True)
        weights = scores.where(sees_a_key, 0.0).softmax(-1).where(sees_a_key, 0.0)
    else:
        weights = scores.softmax(-1)
    for mask, how in zip(masks, masking, strict=True):
        weights = weights.masked_fill(mask, 0.0) if how == "blank" else weights
    return weights.masked_fill(weights.isnan(), 0.0) if guard == "nan" else weights


def _expand(query: Tensor, key: Tensor, value: Tensor, *masks: Tensor, **attrs: Any) -> Tensor:
    return attention_weights(query, key, *masks, **attrs) @ value


# Takes (..., L, D), (..., S, D), (..., S, E) and masks (..., L, S), all of which broadcast.
ATTENTION = Composite("attention", _expand, infer=_infer)


def attention(*inputs: Tensor, **attrs: Any) -> Tensor:
    """The op, or its parts if a gradient will follow, which would compute the weights again."""
    if mode.grad_enabled and any(tensor.requires_grad for tensor in inputs):
        return _expand(*inputs, **attrs)
    return apply(ATTENTION, *inputs, **attrs)
