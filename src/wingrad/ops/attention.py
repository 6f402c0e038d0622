"""Scaled dot-product attention, as one op so that a backend need not store the scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from wingrad.core.composite import Composite
from wingrad.core.dim import differ
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import DType, bool_, int32
from wingrad.core.op import Call, Gradients
from wingrad.core.spec import Spec, broadcast_shapes, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.creation import arange, graph_of
from wingrad.ops.movement import SUM_TO_SIZE
from wingrad.ops.random import randint

__all__: list[str] = []

# What a mask does. The first two are arithmetic on the scores. The others take a bool mask: where
# it is False, "select" puts `fill` in place of a score; where it is True, "blank" zeroes a weight.
Masking = Literal["add", "multiply", "select", "blank"]
# Which rows of weights are zeros in place of NaN: none, those whose scores are all -inf, or all.
Guard = Literal["none", "hidden", "nan"]
# Query i sees key j only if j - i lies within these two, where None is no bound.
Band = tuple[int | None, int | None]
EVERY_KEY: Band = (None, None)
CAUSAL: Band = (None, 0)


def _infer(
    query: Spec,
    key: Spec,
    value: Spec,
    *others: Spec,
    masking: tuple[Masking, ...],
    dropout: float,
    **_: Any,
) -> Spec:
    require_float(query, key, value)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError("the query, the key and the value need at least two dimensions")
    if differ(query.shape[-1], key.shape[-1]):
        raise ShapeError(f"a query has {query.shape[-1]} features, but a key {key.shape[-1]}")
    scores = (*broadcast_shapes(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
    dtypes = {"add": query.dtype, "multiply": query.dtype, "drop": int32}
    for mask, how in zip(others, (*masking, *["drop"] * 2 * bool(dropout)), strict=True):
        if mask.dtype is not (dtype := dtypes.get(how, bool_)):
            raise DTypeError(f"a mask to {how} must be {dtype.name}, not {mask.dtype.name}")
        scores = broadcast_shapes(scores, mask.shape)
    if differ(scores[-1], value.shape[-2]):
        raise ShapeError(f"there are {scores[-1]} keys, but {value.shape[-2]} values")
    batch = broadcast_shapes(scores[:-2], value.shape[:-2])
    return query.with_shape((*batch, scores[-2], value.shape[-1]))


def masked_scores(
    scores: Tensor, masks: Sequence[Tensor], masking: Sequence[Masking], fill: float, band: Band
) -> Tensor:
    """The band applies first, and then the masks in their order."""
    lowest, highest = band
    if lowest is not None or highest is not None:
        with graph_of(scores):
            queries, keys = (arange(size, device=scores.device) for size in scores.shape[-2:])
        if lowest is not None:
            scores = scores.where(keys >= queries.unsqueeze(1) + lowest, -math.inf)
        if highest is not None:
            scores = scores.where(keys <= queries.unsqueeze(1) + highest, -math.inf)
    for mask, how in zip(masks, masking, strict=True):
        if how == "select":
            scores = scores.where(mask, fill)
        elif how != "blank":
            scores = scores + mask if how == "add" else scores * mask
    return scores


def guarded_softmax(scores: Tensor) -> Tensor:
    """The softmax of a row of -inf is NaN, as is its gradient. Here both are zeros."""
    sees_a_key = (scores != -math.inf).any(-1, keepdim=True)
    return scores.where(sees_a_key, 0.0).softmax(-1).where(sees_a_key, 0.0)


def _weights(
    query: Tensor,
    key: Tensor,
    masks: Sequence[Tensor],
    *,
    scale: float,
    masking: tuple[Masking, ...],
    fill: float,
    band: Band,
    guard: Guard,
) -> Tensor:
    scores = masked_scores((query * scale) @ key.mT, masks, masking, fill, band)
    weights = guarded_softmax(scores) if guard == "hidden" else scores.softmax(-1)
    for mask, how in zip(masks, masking, strict=True):
        weights = weights.masked_fill(mask, 0.0) if how == "blank" else weights
    return weights.masked_fill(weights.isnan(), 0.0) if guard == "nan" else weights


def dropout_rule(probability: float) -> tuple[int, float]:
    """The least hash of a weight that is kept, and the factor on such a weight."""
    threshold = min(round(probability * 2**32), 2**32 - 1) - 2**31
    return threshold, 1 / (1 - probability) if probability < 1 else 0.0


def _dropout_factors(
    query_bits: Tensor, key_bits: Tensor, probability: float, dtype: DType
) -> Tensor:
    """A weight's fate is a hash of two random numbers, so that each pass can work it out anew."""
    threshold, gain = dropout_rule(probability)
    mixed = (query_bits ^ key_bits) * 0x21F0AAAD
    return ((mixed ^ (mixed >> 15)) * 0x735A2D97 >= threshold).to(dtype) * gain


def _expand(
    query: Tensor, key: Tensor, value: Tensor, *others: Tensor, dropout: float, **attrs: Any
) -> Tensor:
    weights = _weights(query, key, others[: len(attrs["masking"])], **attrs)
    if dropout:
        weights = weights * _dropout_factors(others[-2], others[-1], dropout, weights.dtype)
    return weights @ value


def _infer_gradients(grad: Spec, *inputs: Spec, learned: tuple[int, ...], **_: Any) -> list[Spec]:
    return [inputs[position] for position in (0, 1, 2, *learned)]


def _expand_gradients(
    grad: Tensor, *inputs: Tensor, learned: tuple[int, ...], dropout: float, **attrs: Any
) -> list[Tensor]:
    query, key, value, *others = inputs
    weights = kept = _weights(query, key, others[: len(attrs["masking"])], **attrs)
    if dropout:
        kept = weights * _dropout_factors(others[-2], others[-1], dropout, weights.dtype)
    shares = kept * (grad @ value.mT)
    of_scores = shares - weights * shares.sum(-1, keepdim=True)
    scale = attrs["scale"]
    found = {0: (of_scores @ key) * scale, 1: of_scores.mT @ (query * scale), 2: kept.mT @ grad}
    found |= dict.fromkeys(learned, of_scores)
    return [apply(SUM_TO_SIZE, each, shape=inputs[at].shape) for at, each in found.items()]


# Takes the result's gradient and the inputs, whose masks only add or hide. Gives the gradients of
# the query, the key, the value, and the masks at the positions `learned` among those inputs.
ATTENTION_GRAD = Composite("attention_grad", _expand_gradients, infer=_infer_gradients)


def _gradient(call: Call, grad: Tensor, **attrs: Any) -> Gradients:
    only_hides = attrs["fill"] == -math.inf and attrs["guard"] != "nan"
    if not only_hides or {"multiply", "blank"} & {*attrs["masking"]}:
        return ATTENTION.differentiate_expansion(call, grad, **attrs)
    learned = tuple(at for at, needed in enumerate(call.needs) if needed and at > 2)
    results = apply_multi(ATTENTION_GRAD, grad, *call.inputs, learned=learned, **attrs)
    found = dict(zip((0, 1, 2, *learned), results, strict=True))
    return [found[at] if needed else None for at, needed in enumerate(call.needs)]


# Takes (..., L, D), (..., S, D), (..., S, E), masks (..., L, S), and with dropout a random int32
# for each query (..., L, 1) and each key (S,). All of these broadcast.
ATTENTION: Composite = Composite("attention", _expand, infer=_infer, gradient=_gradient, keeps=True)


def masking_of(masks: Sequence[Tensor]) -> tuple[Masking, ...]:
    """A bool mask is True where a query may see a key, and any other is added to the scores."""
    return tuple("select" if mask.dtype is bool_ else "add" for mask in masks)


def default_scale(query: Tensor) -> float:
    return 1 / math.sqrt(query.shape[-1] or 1)


def attributes_of(
    query: Tensor, masks: Sequence[Tensor], scale: float | None, band: Band
) -> dict[str, Any]:
    return {
        "scale": default_scale(query) if scale is None else float(scale),
        "masking": masking_of(masks),
        "fill": -math.inf,
        "band": band,
        "guard": "hidden" if masks or band not in (EVERY_KEY, CAUSAL) else "none",
    }


def attention_weights(query: Tensor, key: Tensor, *masks: Tensor, band: Band) -> Tensor:
    """The share (..., L, S) that each query gives to each key."""
    return _weights(query, key, masks, **attributes_of(query, masks, None, band))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *masks: Tensor,
    scale: float | None = None,
    band: Band = EVERY_KEY,
    dropout: float = 0.0,
) -> Tensor:
    """A query that sees no key gives zeros."""
    attrs, bits = attributes_of(query, masks, scale, band), []
    if dropout:
        batch = broadcast_shapes(query.shape[:-2], key.shape[:-2])
        with graph_of(query):
            for shape in ((*batch, query.shape[-2], 1), key.shape[-2:-1]):
                bits.append(randint(-(2**31), 2**31, shape, dtype=int32, device=query.device))
    return apply(ATTENTION, query, key, value, *masks, *bits, dropout=float(dropout), **attrs)


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, *masks: Tensor, **options: Any
) -> Tensor:
    """Consecutive heads of the query, at axis -3, share one of the key's and one of the value's."""
    heads, groups = query.shape[-3], key.shape[-3]
    for shared in (groups, value.shape[-3]):
        if shared != heads and (shared == 0 or differ(heads % shared, 0)):
            raise ShapeError(f"{heads} heads of queries cannot share {shared} of keys or values")
    if differ(groups, value.shape[-3]):
        key, value = (each.repeat_interleave(heads // each.shape[-3], -3) for each in (key, value))
    if key.shape[-3] in (1, heads):
        return attention(query, key, value, *masks, **options)

    def grouped(x: Tensor) -> Tensor:
        if x.ndim < 3 or x.shape[-3] == 1:
            return x.unsqueeze(-3) if x.ndim >= 3 else x
        return x.unflatten(-3, (groups, x.shape[-3] // groups))

    return attention(*map(grouped, (query, key, value, *masks)), **options).flatten(-4, -3)
