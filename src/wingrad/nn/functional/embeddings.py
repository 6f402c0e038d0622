"""Looking rows up in a table, one by one or in bags."""

from __future__ import annotations

from math import inf

from wingrad.core.dtype import Kind
from wingrad.core.mode import no_grad, with_updates
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.nn.functional.support import alike, refuse_any, with_gradient_of
from wingrad.ops.creation import count_beside
from wingrad.ops.joining import cat
from wingrad.ops.promotion import require_tensor


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` numbers. The row `padding_idx` gets no gradient.

    `max_norm` first shortens those rows in `weight` itself. `scale_grad_by_freq` divides a row's
    gradient by how often it occurs. The gradient is dense whatever `sparse` is.
    """
    require_tensor(input, "embedding")
    require_tensor(weight, "embedding")
    if input.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"embedding takes integer indices, not {input._spec}; use .long()")
    if weight.ndim != 2:
        raise ShapeError(f"embedding takes a weight (rows, features), not {weight._spec}")
    indices = input.long().reshape(input.numel())
    try:
        if max_norm is None:
            rows = weight.index_select(0, indices)
        else:
            rows = _shortened_rows(weight, indices, max_norm, norm_type)
    except IndexingError as error:
        raise IndexingError(
            f"embedding of {input._spec}, {weight._spec}: {error}; number the tokens from 0, "
            "and make num_embeddings greater than the largest"
        ) from None
    if scale_grad_by_freq:
        counts = _tally(indices, weight.shape[0]).index_select(0, indices)
        rows = with_gradient_of(rows, rows / counts.unsqueeze(1))
    if padding_idx is not None:
        is_trained = indices != padding_row(padding_idx, weight.shape[0])
        rows = rows.where(is_trained.unsqueeze(1), rows.detach())
    return rows.reshape(*input.shape, weight.shape[1])


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag's `embedding`s, as (bags, features).

    The bags are the rows of a matrix `input`, or the parts of a vector that start at `offsets`.
    `padding_idx` is left out of them, and an empty bag gives zeros.
    """
    if mode not in ("sum", "mean", "max"):
        raise ArgumentError(f"embedding_bag: the mode is 'sum', 'mean' or 'max', not {mode!r}")
    bag, bags = _bag_of_each(require_tensor(input, "embedding_bag"), offsets, include_last_offset)
    indices = input.flatten()
    rows = embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq)
    if per_sample_weights is not None:
        if mode != "sum":
            raise ArgumentError(f"embedding_bag: per_sample_weights needs mode='sum', not {mode!r}")
        if not alike(per_sample_weights.shape, input.shape):
            raise ShapeError(
                f"embedding_bag of {input._spec}: per_sample_weights must have that shape too, "
                f"not {per_sample_weights.shape}"
            )
        rows = rows * per_sample_weights.flatten().unsqueeze(1)
    if padding_idx is not None:
        bag = bag.where(indices != padding_row(padding_idx, weight.shape[0]), bags)
    # One more bag takes what is left out.
    if mode == "max":
        return _largest(rows, bag, bags + 1)[:-1]
    sums = rows.new_zeros(bags + 1, rows.shape[1]).index_add(0, bag, rows)[:-1]
    return sums if mode == "sum" else sums / _tally(bag, bags + 1)[:-1, None].clamp(min=1)


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"padding_idx must be in [{-rows}, {rows - 1}], not {padding_idx}")
    return padding_idx % rows


@with_updates
def _shortened_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    with no_grad():
        rows = weight.index_select(0, indices)
        norms = rows.norm(norm_type, 1, keepdim=True)
        shortened = (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows)
        weight.index_put_((indices,), shortened)
    return weight.index_select(0, indices)


def _tally(indices: Tensor, size: int) -> Tensor:
    return indices.new_zeros(size).index_add(0, indices, indices.new_ones(indices.shape))


def _bag_of_each(input: Tensor, offsets: Tensor | None, has_end: bool) -> tuple[Tensor, int]:
    """The bag that each index is in, and how many bags there are."""
    if input.ndim == 2 and offsets is None:
        bags = input.shape[0]
        return count_beside(input, bags).unsqueeze(1).expand(input.shape).flatten(), bags
    if input.ndim != 1 or offsets is None or require_tensor(offsets, "offsets").ndim != 1:
        raise ShapeError(
            f"embedding_bag of {input._spec}: pass either a matrix of indices and no offsets, or "
            "a vector of indices and a vector of offsets"
        )
    if offsets.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"embedding_bag takes integer offsets, not {offsets._spec}; use .long()")
    total, bags = input.shape[0], offsets.shape[0] - has_end
    fault = f"embedding_bag: the offsets must start at 0 and rise to at most {total}"
    for faults in (offsets[:1] != 0, offsets[1:] < offsets[:-1], offsets > total):
        refuse_any(faults, fault)
    return (_tally(offsets.long(), total + 1).cumsum(0)[:-1] - 1).clamp(min=0), bags


def _largest(rows: Tensor, bag: Tensor, bags: int) -> Tensor:
    """Each bag's maxima. As in PyTorch, the first of several equal ones gets the gradient."""
    (total, width), values = rows.shape, rows.detach()
    spread = bag.unsqueeze(1).expand(total, width)
    tops = values.new_full((bags, width), -inf).scatter_reduce(0, spread, values, "amax")
    is_top = (values == tops.index_select(0, bag)) | values.isnan()
    places = count_beside(rows, total).unsqueeze(1).where(is_top, total)
    firsts = places.new_full((bags, width), total).scatter_reduce(0, spread, places, "amin")
    return cat([rows, rows.new_zeros(1, width)]).gather(0, firsts)
