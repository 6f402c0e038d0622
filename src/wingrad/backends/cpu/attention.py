"""Attention and its gradients, which read their inputs in place and never store the scores."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, get_args

from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dim import equal
from wingrad.core.spec import Shape, Spec
from wingrad.errors import ShapeError
from wingrad.ops.attention import ATTENTION, ATTENTION_GRAD, Band, Guard, Masking, dropout_rule
from wingrad.ops.movement import SUM_TO_SIZE

_MOST_MASKS = 8  # csrc/kernels/attention.h


def _accepts(
    q: Spec, k: Spec, v: Spec, *others: Spec, masking: tuple[Masking, ...], **_: Any
) -> bool:
    blanks = (mask for mask, how in zip(others, masking, strict=False) if how == "blank")
    blanks_whole_rows = all(mask.shape[-1:] in ((), (1,)) for mask in blanks)
    return are_floats(q) and len(masking) <= _MOST_MASKS and blanks_whole_rows


def _require_matching(q: View, k: View, v: View, masks: Sequence[View]) -> None:
    """The shape rule takes symbolic sizes on trust, and one that is 1 would be stretched here."""
    lengths = k.shape[-2], *(size for mask in masks for size in mask.shape[-1:])
    if not equal(q.shape[-1], k.shape[-1]) or not any(equal(n, v.shape[-2]) for n in lengths):
        shapes = " and ".join(str(tuple(map(int, each.shape))) for each in (q, k, v))
        raise ShapeError(f"queries, keys and values of the shapes {shapes} do not match")


def _with_adjacent_features(launches: Launches, x: View) -> View:
    return x if x.is_adjacent_along(-1) else launches.dense(x)


def _stretched(
    launches: Launches, result: Shape, inputs: Sequence[View], masking: tuple[Masking, ...]
) -> list[View]:
    """The op's inputs, each with a matrix for every head of the result."""
    _require_matching(inputs[0], inputs[1], inputs[2], inputs[3:])
    q, k, v = (_with_adjacent_features(launches, each) for each in inputs[:3])
    *batch, queries, width = result
    keys, depth = v.shape[-2], q.shape[-1]
    sizes = [(queries, depth), (keys, depth), (keys, width)]
    sizes += [(queries, 1 if how == "blank" else keys) for how in masking]
    sizes += [(queries, 1), (1, keys)]  # dropout's, if any
    pairs = zip((q, k, v, *inputs[3:]), sizes, strict=False)
    return [each.broadcast_to((*batch, *size)) for each, size in pairs]


def _arguments(
    inputs: Sequence[View],
    *,
    scale: float,
    masking: tuple[Masking, ...],
    fill: float,
    band: Band,
    guard: Guard,
    dropout: float,
) -> tuple[Any, ...]:
    """As `Batch` reads them in csrc/kernels/attention_heads.cpp."""
    q, k, v, *others = inputs
    masks = list(zip(map(get_args(Masking).index, masking), others, strict=False))
    dropping = (dropout_rule(dropout), others[-2:]) if dropout else None
    return q, v, k, scale, fill, band, get_args(Guard).index(guard), len(masks), masks, dropping


def _order_like(x: View) -> tuple[int, ...]:
    """Heads that were split off a projection lie side by side. So will results, which the next
    product then reads without a copy."""
    return (*(axis for axis in order_of(x) if axis != x.ndim - 1), x.ndim - 1)


@native(ATTENTION, accepts=_accepts)
def _attention(launches: Launches, *given: View, **attrs: Any) -> View:
    inputs = _stretched(launches, launches.site.specs[0].shape, given, attrs["masking"])
    y = launches.result(_order_like(inputs[0]))
    launches.add("attention", _arguments(inputs, **attrs), y)
    return y


@native(ATTENTION_GRAD, accepts=lambda grad, *inputs, **attrs: _accepts(*inputs, **attrs))
def _attention_grad(
    launches: Launches, grad: View, *given: View, learned: tuple[int, ...], **attrs: Any
) -> list[View]:
    grad = _with_adjacent_features(launches, grad)
    inputs = _stretched(launches, grad.shape, given, attrs["masking"])
    results = [launches.empty(each.shape, _order_like(each)) for each in inputs[:3]]

    def launch(axes: Sequence[int], of_mask: View | None) -> None:
        """The heads are numbered along `axes` of the batch."""
        views = [each.permuted(*axes, -2, -1) for each in (grad, *results, *inputs)]
        launches.add("attention_gradient", _arguments(views[4:], **attrs), views[:4], of_mask)

    of_masks, batch = {}, range(grad.ndim - 2)
    # A number that is added to a whole row of scores changes no weight.
    effective = [at for at in learned if given[at].ndim and not equal(given[at].shape[-1], 1)]
    for at in effective:  # a launch gives the gradient of one, and there are seldom more
        shape = (1,) * (grad.ndim - given[at].ndim) + given[at].shape
        of_masks[at] = launches.empty((prod(shape[:-2]), *shape[-2:]))
        launch(sorted(batch, key=lambda axis: equal(shape[axis], 1)), of_masks[at])
    if not effective:
        launch(batch, None)
    totals = [
        each if each.shape == like.shape else launches.apply(SUM_TO_SIZE, each, shape=like.shape)
        for each, like in zip(results, given, strict=False)
    ]
    for at in learned:
        shape = given[at].shape
        is_zero = at not in of_masks
        totals.append(
            launches.filled(0, shape) if is_zero else launches.reshape(of_masks[at], *shape)
        )
    return totals
