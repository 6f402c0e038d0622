"""Backward operators as Wingrad has them, which read less of the forward pass than ATen's.

`compiling/saving.py` puts them in the place of ATen's. Each has a lowering, and its body here
serves where it is left to PyTorch.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

aten = torch.ops.aten

MAX_POOLS = {  # with their ranks
    aten.max_pool2d_with_indices_backward.default: 2,
    aten.max_pool3d_with_indices_backward.default: 3,
}
REPLACED = {
    *MAX_POOLS,
    aten.native_group_norm_backward.default,
    aten.native_layer_norm_backward.default,
}


def normalized(
    x: torch.Tensor,
    mean: torch.Tensor,
    inverse_std: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    """A batch norm's result, from its statistics."""
    shape = (-1, *[1] * (x.ndim - 2))
    scale = inverse_std if weight is None else inverse_std * weight
    y = (x - mean.view(shape)) * scale.view(shape)
    return y if bias is None else y + bias.view(shape)


def layer_norm_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    shape: Sequence[int],
    weight: torch.Tensor | None,
    eps: float,
    needs: Sequence[bool],
) -> Any:
    _, *statistics = aten.native_layer_norm(x, shape, None, None, eps)
    bias = x.new_zeros(shape)
    return aten.native_layer_norm_backward(grad, x, shape, *statistics, weight, bias, needs)


def group_norm_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor | None,
    groups: int,
    eps: float,
    needs: Sequence[bool],
) -> Any:
    sizes = *x.shape[:2], prod(x.shape[2:]), groups
    _, *statistics = aten.native_group_norm(x, None, None, *sizes, eps)
    return aten.native_group_norm_backward(grad, x, *statistics, weight, *sizes, needs)


def max_pool_backward(grad: torch.Tensor, x: torch.Tensor, rank: int, *window: Any) -> Any:
    _, indices = getattr(aten, f"max_pool{rank}d_with_indices")(x, *window)
    return getattr(aten, f"max_pool{rank}d_with_indices_backward")(grad, x, *window, indices)
