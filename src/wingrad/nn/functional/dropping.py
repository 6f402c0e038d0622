"""Dropout of elements and of whole channels."""

from __future__ import annotations

from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.creation import graph_of
from wingrad.ops.inplace import deliver
from wingrad.ops.promotion import require_tensor
from wingrad.ops.random import rand

_SELU_FLOOR = -1.7580993408473766


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others by 1 / (1 - p)."""
    require_tensor(input, "dropout")
    return _drop(input, input.shape, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, L) or (C, L)."""
    require_tensor(input, "dropout1d")
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d takes (N, C, L) or (C, L), not the shape {input.shape}")
    return _drop(input, (*input.shape[:-1], 1), p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, H, W). As in PyTorch, three dimensions are (N, C, L)."""
    require_tensor(input, "dropout2d")
    if input.ndim < 2:
        raise ShapeError(f"dropout2d takes (N, C, H, W), not the shape {input.shape}")
    return _drop(input, input.shape[:2] + (1,) * (input.ndim - 2), p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    require_tensor(input, "dropout3d")
    if input.ndim not in (4, 5):
        raise ShapeError(
            f"dropout3d takes (N, C, D, H, W) or (C, D, H, W), not the shape {input.shape}"
        )
    return _drop(input, (*input.shape[:-3], 1, 1, 1), p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for `selu`: it drops to that function's floor, and keeps the mean and variance."""
    require_tensor(input, "alpha_dropout")
    return _drop(input, input.shape, p, training, inplace, _SELU_FLOOR)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    require_tensor(input, "feature_alpha_dropout")
    return _drop(
        input, input.shape[:2] + (1,) * (input.ndim - 2), p, training, inplace, _SELU_FLOOR
    )


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ArgumentError(f"the dropout probability must be between 0 and 1, not {p}")


def _drop(
    input: Tensor, mask_shape: Shape, p: float, training: bool, inplace: bool, floor: float = 0.0
) -> Tensor:
    check_probability(p)
    if not training or p == 0:
        return input
    if not input.is_floating_point():
        raise DTypeError(f"dropout needs a floating-point input, not {input._spec}; use .float()")
    with graph_of(input):
        kept = (rand(mask_shape, device=input.device) >= p).to(input.dtype)
    if floor and p < 1:
        scale = ((1 - p) * (1 + p * floor**2)) ** -0.5
        return deliver(input, (input * kept + (1 - p - kept) * floor) * scale, inplace)
    return deliver(input, input * (kept * (1 / (1 - p)) if p < 1 else kept), inplace)
