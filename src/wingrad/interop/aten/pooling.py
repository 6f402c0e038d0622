"""Pooling."""

from __future__ import annotations

from functools import partial
from typing import Any

from wingrad.core.dispatch import apply
from wingrad.core.tensor import Tensor
from wingrad.interop.aten import stand_ins
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import pooling


def max_pool(rank: int, x: Tensor, *window: Any) -> tuple[Any, ...]:
    pool = pooling.max_pool2d if rank == 2 else pooling.max_pool3d
    return pool(x, *window), lambda: pool(x, *window, return_indices=True)[1]


lowers(aten.max_pool2d_with_indices.default)(partial(max_pool, 2))
lowers(aten.max_pool3d_with_indices.default)(partial(max_pool, 3))


@lowers(stand_ins.max_pool_backward)
def max_pool_backward(grad: Tensor, x: Tensor, rank: int, *window: Any) -> Tensor:
    if x.ndim == rank + 1:
        return max_pool_backward(grad.unsqueeze(0), x.unsqueeze(0), rank, *window).squeeze(0)
    return apply(pooling.MAX_POOL_GRAD, grad, x, window=pooling._window(rank, *window))
