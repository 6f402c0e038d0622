"""Distances between vectors, and the losses that learn embeddings from them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from wingrad.core.spec import broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn.functional.averaging import chosen_reduction, reduced
from wingrad.nn.functional.normalization import normalize
from wingrad.ops.creation import count_beside
from wingrad.ops.promotion import require_tensor


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. No norm counts as less than `eps`."""
    shape = broadcast_shapes(x1.shape, x2.shape)
    first, second = (normalize(x.expand(shape), 2.0, dim, eps) for x in (x1, x2))
    return (first * second).sum(dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (require_tensor(x1, "pairwise_distance") - x2 + float(eps)).norm(p, -1, keepdim)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance of each two rows, in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    from wingrad.compositions import cdist  # which `import wingrad.nn` need not wait for

    if require_tensor(input, "pdist").ndim != 2:
        raise ShapeError(f"pdist takes a matrix (points, features), not {input._spec}")
    if p < 0:
        raise ArgumentError(f"pdist: p must not be negative, and is {p}")
    points = input.shape[0]
    pairs, rows = points * (points - 1) // 2, count_beside(input, points)
    first = rows.repeat_interleave(points - 1 - rows, output_size=pairs)
    earlier = first * (2 * points - 1 - first) // 2  # the pairs of the rows before `first`
    second = count_beside(input, pairs) - earlier + first + 1
    return cdist(input, input, p).flatten().index_select(0, first * points + second)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For pairs (N, D): `1 - cos` where the target is 1, and `max(cos - margin, 0)` where -1."""
    _require_one_rank("cosine_embedding_loss", input1, input2)
    if require_tensor(target, "cosine_embedding_loss").ndim > 1 or input1.ndim != target.ndim + 1:
        raise ShapeError(
            f"cosine_embedding_loss of {input1._spec}, {target._spec}: inputs (N, D) need a "
            "target (N,), and inputs (D,) a scalar"
        )
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = (1 - cosine).where(target == 1, (cosine - margin).clamp(min=0).where(target == -1, 0))
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For distances: `x` where the target is 1, and `max(margin - x, 0)` where it is -1."""
    require_tensor(input, "hinge_embedding_loss")
    losses = input.where(target != -1, 0) + (margin - input).clamp(min=0).where(target != 1, 0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(margin - target * (input1 - input2), 0)`: a target of 1 ranks `input1` higher."""
    _require_one_rank("margin_ranking_loss", input1, input2, target)
    losses = (float(margin) - target * (input1 - input2)).clamp(min=0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `pairwise_distance` of `p` and `eps`."""
    return triplet_margin_with_distance_loss(
        *(anchor, positive, negative),
        distance_function=partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(d(anchor, positive) - d(anchor, negative) + margin, 0)`.

    With `swap`, the negative's distance is to whichever of the other two is nearer.
    """
    _require_one_rank("a triplet loss", anchor, positive, negative)
    if margin <= 0:
        raise ArgumentError(f"a triplet loss needs a positive margin, not {margin}")
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced((margin + near - far).clamp(min=0), reduction)


def _require_one_rank(name: str, *tensors: Tensor) -> None:
    if len({require_tensor(x, name).ndim for x in tensors}) > 1:
        specs = ", ".join(str(x._spec) for x in tensors)
        raise ShapeError(f"{name} of {specs}: all must have as many dimensions")
