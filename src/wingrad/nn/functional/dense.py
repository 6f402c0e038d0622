"""Linear maps and attention."""

from __future__ import annotations

from wingrad.core.dim import differ
from wingrad.core.dtype import DType, bool_
from wingrad.core.spec import Shape, broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.nn.functional.dropping import check_probability
from wingrad.nn.functional.support import alike
from wingrad.ops.attention import CAUSAL, EVERY_KEY, attention, grouped_attention
from wingrad.ops.promotion import require_tensor


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(..., in_features) with a weight (out_features, in_features)."""
    require_tensor(input, "linear")
    require_tensor(weight, "linear")
    if not input.ndim or weight.ndim not in (1, 2) or differ(input.shape[-1], weight.shape[-1]):
        raise ShapeError(
            f"linear of {input._spec}, {weight._spec}: the weight must be "
            "(out_features, in_features), and the input's last size in_features"
        )
    if input.dtype is not weight.dtype:
        raise DTypeError(
            f"linear of {input._spec}, {weight._spec}: the input must have the weight's dtype; "
            f"cast it with .to(wg.{weight.dtype.name})"
        )
    output = input @ weight.T
    return output if bias is None else output + bias


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2` for each output k, with a weight (outputs, in1, in2)."""
    first, second, sizes = (require_tensor(x, "bilinear").shape for x in (input1, input2, weight))
    if len(sizes) != 3 or not alike(
        (*first, *second), (*second[:-1], sizes[1], *first[:-1], sizes[2])
    ):
        raise ShapeError(
            f"bilinear of {input1._spec}, {input2._spec}, {weight._spec}: inputs (..., in1) and "
            "(..., in2) need a weight (out_features, in1, in2)"
        )
    halfway = linear(input2, weight.flatten(0, 1)).unflatten(-1, sizes[:2])
    output = (halfway * input1.unsqueeze(-2)).sum(-1)
    return output if bias is None else output + bias


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | Tensor | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(scale * query @ keyᵀ + mask) @ value, for (..., L, E), (..., S, E), (..., S, V).

    A bool mask is True where a query may see a key; any other is added to the scores. A query that
    may see no key gives zeros. In float32 on the CPU, neither pass stores the scores.
    """
    for tensor in (query, key, value):
        if require_tensor(tensor, "scaled_dot_product_attention").ndim < 2 + enable_gqa:
            raise ShapeError(
                f"scaled_dot_product_attention takes (..., {'heads, ' * enable_gqa}length, "
                f"features), not {tensor._spec}"
            )
    check_probability(dropout_p)
    scores = _shape_of_scores(query, key, enable_gqa)
    masks = [] if attn_mask is None else [_checked_mask(attn_mask, scores, query.dtype)]
    if isinstance(scale, Tensor):  # as the op's attribute, it would get no gradient
        query, scale = query * scale, 1.0
    return (grouped_attention if enable_gqa else attention)(
        query,
        key,
        value,
        *masks,
        scale=scale,
        band=CAUSAL if is_causal else EVERY_KEY,
        dropout=dropout_p,
    )


def _shape_of_scores(query: Tensor, key: Tensor, is_grouped: bool) -> Shape:
    keys = (*key.shape[:-3], 1) if is_grouped else key.shape[:-2]
    try:
        return (*broadcast_shapes(query.shape[:-2], keys), query.shape[-2], key.shape[-2])
    except ShapeError:
        hint = "" if is_grouped else "; for fewer heads of keys, pass enable_gqa=True"
        raise ShapeError(
            f"scaled_dot_product_attention of {query._spec}, {key._spec}: the batches and heads "
            f"of the query and the key must broadcast{hint}"
        ) from None


def _checked_mask(mask: Tensor, scores: Shape, dtype: DType) -> Tensor:
    require_tensor(mask, "attn_mask")
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(differ(own, 1) and differ(own, n) for own, n in pairs):
        raise ShapeError(f"attn_mask {mask.shape} must broadcast to the scores' {scores}")
    if mask.dtype is bool_:
        return mask
    if not mask.is_floating_point():
        raise DTypeError(f"attn_mask must be bool or floating-point, not {mask._spec}; use .bool()")
    return mask.to(dtype)
