"""Pooling, in two and three dimensions. PyTorch takes one dimension as two."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten import stand_ins
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import pooling

Pool = Callable[..., Any]


def _with_indices(pool: Pool, x: Tensor, *window: Any) -> tuple[Any, ...]:
    return pool(x, *window), lambda: pool(x, *window, return_indices=True)[1]


@lowers(stand_ins.max_pool_backward)
def max_pool_backward(grad: Tensor, x: Tensor, rank: int, *window: Any) -> Tensor:
    if x.ndim == rank + 1:
        return max_pool_backward(grad.unsqueeze(0), x.unsqueeze(0), rank, *window).squeeze(0)
    return apply(pooling.MAX_POOL_GRAD, grad, x, window=pooling.pooling_window(rank, *window))


def _average_backward(pool: Pool, grad: Tensor, x: Tensor, *window: Any) -> Tensor:
    return pulled_back(grad, lambda x: pool(x, *window), x)[0]


def _adaptive_average_backward(pool: Pool, rank: int, grad: Tensor, x: Tensor) -> Tensor:
    return _average_backward(pool, grad, x, grad.shape[-rank:])


def _unpooled(x: Tensor, indices: Tensor, size: Shape, reduce: str | None) -> Tensor:
    """Planes of `size`, with the entries of `x` at the places that `indices` numbers."""
    first = x.ndim - len(size)
    planes = x.new_zeros(*x.shape[:first], prod(size))
    planes = planes.scatter(first, indices.flatten(first), x.flatten(first), reduce=reduce)
    return planes.reshape(*x.shape[:first], *size)


def _adaptive_max_backward(rank: int, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    return _unpooled(grad, indices, x.shape[-rank:], "add")


@lowers(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(x: Tensor, indices: Tensor, size: Shape, *window: Shape) -> Tensor:
    planes = _unpooled(x.detach(), indices, size, None)
    # Overlapping windows may share a maximum, and in PyTorch each copy gets its gradient.
    return planes + _unpooled(x - x.detach(), indices, size, "add") if x.requires_grad else planes


for _rank in (2, 3):
    _max, _average, _adaptive_max, _adaptive_average = (
        getattr(pooling, f"{kind}_pool{_rank}d")
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    )
    for _name, _lowering in {
        "max_pool{}d_with_indices": partial(_with_indices, _max),
        "avg_pool{}d": _average,
        "avg_pool{}d_backward": partial(_average_backward, _average),
        "adaptive_max_pool{}d": partial(_with_indices, _adaptive_max),
        "adaptive_max_pool{}d_backward": partial(_adaptive_max_backward, _rank),
        "_adaptive_avg_pool{}d": _adaptive_average,
        "_adaptive_avg_pool{}d_backward": partial(
            _adaptive_average_backward, _adaptive_average, _rank
        ),
    }.items():
        lowers(getattr(aten, _name.format(_rank)).default)(_lowering)
