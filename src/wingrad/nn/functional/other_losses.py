"""Margin losses for classifiers, and the likelihoods of counts and of noisy values."""

from __future__ import annotations

from math import log, pi

from wingrad.core.dtype import Kind
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.nn.functional.averaging import chosen_reduction, reduced
from wingrad.nn.functional.support import alike, refuse_any, with_gradient_of
from wingrad.ops.activations import logsigmoid
from wingrad.ops.creation import count_beside
from wingrad.ops.promotion import require_tensor


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss `log(1 + exp(-target * input))`, for targets of 1 and -1."""
    margins = input * require_tensor(target, "soft_margin_loss").to(input.dtype)
    return reduced(-logsigmoid(margins), chosen_reduction(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits (N, C), averaged over each sample's classes."""
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = losses if weight is None else losses * weight
    return reduced(losses.mean(-1), chosen_reduction(size_average, reduce, reduction))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of scores (N, C) against class numbers (N,).

    Each wrong class adds `max(margin - right + wrong, 0) ** p / C`.
    """
    scores = _as_rows("multi_margin_loss", input, target)
    (samples, classes), call = scores.shape, f"multi_margin_loss of {input._spec}, {target._spec}"
    if p not in (1, 2):
        raise ArgumentError(f"{call}: p must be 1 or 2, not {p}")
    if target.ndim > 1 or not alike((target.numel(),), (samples,)):
        raise ShapeError(f"{call}: the target needs one class number for each sample")
    if weight is not None and not alike(weight.shape, (classes,)):
        raise ShapeError(f"{call}: the weight needs one value for each class, not {weight.shape}")
    labels = target.long().reshape(samples, 1)
    shortfalls = (margin - _scores_of(call, scores, labels) + scores).relu() ** p
    losses = shortfalls.where(count_beside(scores, classes) != labels, 0.0).mean(1)
    losses = losses if weight is None else losses * weight[labels[:, 0]]
    return reduced(losses.reshape(target.shape), chosen_reduction(size_average, reduce, reduction))


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of scores (N, C), over each pair of a right and a wrong class.

    A row of the target (N, C) lists the right classes' numbers, up to its first -1.
    """
    scores = _as_rows("multilabel_margin_loss", input, target)
    call = f"multilabel_margin_loss of {input._spec}, {target._spec}"
    if target.ndim > 2 or not alike((1, 1, *target.shape)[-2:], scores.shape):
        raise ShapeError(f"{call}: both must have one shape; fill the target's rows up with -1")
    listed = target.long().reshape(scores.shape)
    is_listed = (listed < 0).cumsum(1) == 0
    labels = listed.where(is_listed, 0)
    right = _scores_of(call, scores, labels)
    is_wrong = labels.new_zeros(labels.shape).scatter_add(1, labels, is_listed.long()) == 0
    shortfalls = (1 - right.unsqueeze(2) + scores.unsqueeze(1)).relu()
    losses = shortfalls.where(is_listed.unsqueeze(2) & is_wrong.unsqueeze(1), 0.0).sum(1).mean(1)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduced(losses.reshape(input.shape[:-1]), reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)` for counts, where `input` is the rate or its logarithm.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    require_tensor(input, "poisson_nll_loss")
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = target.where(target > 1, 1)
        stirling = count * count.log() - count + 0.5 * (2 * pi * count).log()
        losses = losses + stirling.where(target > 1, 0.0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, for a predicted mean and variance.

    `var` may lack the last dimension, and counts as at least `eps`. `full` adds `log(2 pi) / 2`.
    """
    require_tensor(input, "gaussian_nll_loss")
    if not isinstance(var, Tensor):
        var = input.new_full((), var)
    elif input.ndim and alike(var.shape, input.shape[:-1]):
        var = var.unsqueeze(-1)
    elif var.ndim != input.ndim:
        raise ShapeError(
            f"gaussian_nll_loss of {input._spec}: var must have that shape, or lack its last "
            f"dimension, not {var.shape}"
        )
    refuse_any(var < 0, "gaussian_nll_loss: var must not be negative; pass it through softplus")
    var = with_gradient_of(var.clamp(min=eps), var)
    losses = 0.5 * (var.log() + (input - target).square() / var)
    return reduced(losses + 0.5 * log(2 * pi) if full else losses, reduction)


def _as_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    if require_tensor(input, name).ndim > 2:
        raise ShapeError(f"{name} takes scores (N, C) or (C,), not {input._spec}")
    if require_tensor(target, name).dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"{name} takes class numbers, not {target._spec}; use target.long()")
    return input.reshape((1, 1, *input.shape)[-2:])


def _scores_of(call: str, scores: Tensor, labels: Tensor) -> Tensor:
    try:
        return scores.gather(1, labels)
    except IndexingError as error:
        raise IndexingError(f"{call}: {error}; number the classes from 0") from None
