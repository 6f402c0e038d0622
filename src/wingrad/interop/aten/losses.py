"""The losses that check their arguments. PyTorch spells out the others."""

from __future__ import annotations

from wingrad.core.dispatch import apply
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops.elementwise import where
from wingrad.ops.losses import BINARY_CROSS_ENTROPY

_NONE, _MEAN, _SUM = range(3)  # ATen's numbers for the reductions


def _targets(
    x: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> tuple[int, Tensor, Tensor, Tensor]:
    """The axis of the classes; and for each target its class, whether it counts, and how much."""
    axis = min(x.ndim - 1, 1)
    target = target.long().unsqueeze(axis) if axis else target.long().reshape(1)
    counts = target != ignored
    classes = where(counts, target, 0)
    shares = counts.to(x.dtype) if weight is None else where(counts, weight[classes], 0)
    return axis, classes, counts, shares


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    axis, classes, counts, shares = _targets(x, target, weight, ignored)
    losses = where(counts, -x.gather(axis, classes) * shares, 0)
    if reduction == _NONE and axis:
        return losses.squeeze(axis), x.new_zeros(())
    total = shares.sum()
    return losses.sum() / total if reduction == _MEAN else losses.sum(), total


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    axis, classes, counts, shares = _targets(x, target, weight, ignored)
    if reduction == _NONE and axis:
        grad = grad.unsqueeze(axis)
    slopes = -(grad / total if reduction == _MEAN else grad) * shares
    return grad.new_zeros(x.shape).scatter(axis, classes, where(counts, slopes, 0))


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    p: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    losses = apply(BINARY_CROSS_ENTROPY, p, target)
    losses = losses if weight is None else losses * weight
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses
