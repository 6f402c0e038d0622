"""Losses. `reduction` is "mean", "sum" or "none".

Older code says `size_average=False` for "sum" and `reduce=False` for "none".
"""

from __future__ import annotations

import warnings

from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind
from wingrad.core.spec import broadcast_shapes
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.nn.functional.averaging import chosen_reduction, noted, reduced
from wingrad.nn.functional.support import alike
from wingrad.ops.activations import logsigmoid
from wingrad.ops.losses import BINARY_CROSS_ENTROPY
from wingrad.ops.promotion import require_tensor


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Logits (N, C, ...) or (C,) against class numbers (N, ...), or probabilities (N, C, ...)."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    axis = _class_axis("cross_entropy", input, target, weight)
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    log_probabilities = input.log_softmax(axis)
    if not (target.is_floating_point() and alike(input.shape, target.shape)):
        return _class_loss(
            "cross_entropy",
            log_probabilities,
            target,
            axis,
            weight,
            ignore_index,
            reduction,
            label_smoothing,
        )
    if ignore_index >= 0:
        raise ArgumentError("ignore_index needs a target of class numbers, not of probabilities")
    weighted = _weighted(log_probabilities, weight, axis)
    likelihood = _smoothed((weighted * target).sum(axis), weighted, axis, label_smoothing)
    return reduced(-likelihood, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Log-probabilities (N, C, ...) or (C,) against class numbers (N, ...)."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    axis = _class_axis("nll_loss", input, target, weight)
    return _class_loss("nll_loss", input, target, axis, weight, ignore_index, reduction, 0.0)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared errors. With a `weight` for each, the mean divides by the weights' sum."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    error = _error("mse_loss", input, target)
    return _reduced_with(weight, error * error, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute errors. With a `weight` for each, the mean divides by the weights' sum."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _reduced_with(weight, _error("l1_loss", input, target).abs(), reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Quadratic in errors below `beta`, and linear in the others."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if beta < 0:
        raise ArgumentError(f"beta must not be negative, and is {beta}")
    size = _error("smooth_l1_loss", input, target).abs()
    if beta == 0:
        return reduced(size, reduction)
    is_small = size < beta
    small = size.where(is_small, 0.0)  # squaring an infinite error would make its gradient NaN
    return reduced((small * small / (2 * beta)).where(is_small, size - beta / 2), reduction)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`error ** 2 / 2` up to `delta`, and from there on a line with the slope `delta`."""
    if delta <= 0:
        raise ArgumentError(f"delta must be positive, not {delta}")
    losses = delta * smooth_l1_loss(input, target, reduction="none", beta=delta)
    return reduced(losses if weight is None else losses * weight, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Log-probabilities against probabilities. Only reduction="batchmean" is the divergence."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_tensor(input, "kl_div")
    require_tensor(target, "kl_div")
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (target.where(target != 0, 1.0).log() - input)
    if reduction == "batchmean":
        return reduced(losses.flatten(1).sum(1) if losses.ndim > 1 else losses, "mean")
    return reduced(losses, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(input))` without overflow. `pos_weight` scales the yeses."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_binary("binary_cross_entropy_with_logits", input, target, weight, pos_weight)
    # Each term is computed apart, so that a confident right answer does not cancel to zero.
    positive = target if pos_weight is None else target * pos_weight
    losses = -(positive * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduced(losses if weight is None else losses * weight, reduction)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Probabilities against probabilities. As in PyTorch, logarithms stop at -100."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_binary("binary_cross_entropy", input, target, weight)
    losses = apply(BINARY_CROSS_ENTROPY, input, target.to(input.dtype))
    return reduced(losses if weight is None else losses * weight, reduction)


def _class_loss(
    name: str,
    log_probabilities: Tensor,
    target: Tensor,
    axis: int,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    _check_classes(name, log_probabilities, target, axis)
    target = target.long()
    counts = target != ignore_index
    classes = target.where(counts, 0)
    weighted = _weighted(log_probabilities, weight, axis)
    try:
        likelihood = weighted.gather(axis, classes.unsqueeze(axis)).squeeze(axis)
    except IndexingError as error:
        raise IndexingError(
            f"{name} of {weighted._spec}, {target._spec}: {error}; number the classes from 0, "
            "give the model an output for each, or skip this label with ignore_index"
        ) from None
    losses = (-_smoothed(likelihood, weighted, axis, smoothing)).where(counts, 0.0)
    if reduction != "mean":
        return noted(reduced(losses, reduction), None, ignore_index)
    shares = counts if weight is None else weight[classes].where(counts, 0.0)
    if weight is not None and not smoothing:  # a mean over no weight is NaN, but not its gradient
        losses = losses.where(shares != 0, 0.0)
    return noted(losses.sum() / (total := shares.sum()), total, ignore_index)


def _weighted(log_probabilities: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    if weight is None:
        return log_probabilities
    trailing = (1,) * (log_probabilities.ndim - axis - 1)
    return log_probabilities * weight.reshape(*weight.shape, *trailing)


def _smoothed(likelihood: Tensor, weighted: Tensor, axis: int, smoothing: float) -> Tensor:
    """Mix in the log-likelihood of a target that is spread evenly over the classes."""
    if smoothing == 0:
        return likelihood
    return (1 - smoothing) * likelihood + smoothing * weighted.mean(axis)


def _reduced_with(weight: Tensor | None, losses: Tensor, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    if not alike(weight.shape, losses.shape):
        raise ShapeError(f"the weight must have the shape {losses.shape}, not {weight.shape}")
    if reduction == "mean":
        return noted((losses * weight).sum() / (total := weight.sum()), total)
    return reduced(losses * weight, reduction)


def _error(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_tensor(input, name)
    require_tensor(target, name)
    if not alike(input.shape, target.shape):
        try:
            broadcast_shapes(input.shape, target.shape)
        except ShapeError as error:
            raise ShapeError(f"{name} of {input._spec}, {target._spec}: {error}") from None
        warnings.warn(
            f"{name} broadcasts the input {input.shape} against the target {target.shape}, "
            "which is seldom meant; give them one shape",
            stacklevel=3,
        )
    if name != "l1_loss" and not (input.is_floating_point() or target.is_floating_point()):
        input = input.float()  # a difference of integers could wrap around
    return input - target


def _class_axis(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> int:
    require_tensor(input, name)
    require_tensor(target, name)
    if input.ndim == 0:
        raise ShapeError(f"{name} of {input._spec}: the input must be (N, C, ...) or (C,)")
    axis = min(1, input.ndim - 1)
    if weight is not None and not alike(weight.shape, (input.shape[axis],)):
        raise ShapeError(
            f"{name} of {input._spec}: the weight needs one value for each of the "
            f"{input.shape[axis]} classes, not the shape {weight.shape}"
        )
    return axis


def _check_classes(name: str, input: Tensor, target: Tensor, axis: int) -> None:
    expected = input.shape[:axis] + input.shape[axis + 1 :]
    call = f"{name} of {input._spec}, {target._spec}"
    if not alike(target.shape, expected):
        raise ShapeError(f"{call}: a target of class numbers must have the shape {expected}")
    if target.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"{call}: class numbers must be integers; use target.long()")


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    require_tensor(input, name)
    require_tensor(target, name)
    call = f"{name} of {input._spec}, {target._spec}"
    if not alike(input.shape, target.shape):
        raise ShapeError(f"{call}: the input and the target must have one shape")
    if not target.is_floating_point():
        raise DTypeError(f"{call}: the target must be floating-point; use target.float()")
    for weight in weights:
        if weight is not None and not alike(
            broadcast_shapes(weight.shape, input.shape), input.shape
        ):
            raise ShapeError(f"{call}: a weight {weight.shape} must broadcast to the input's shape")
