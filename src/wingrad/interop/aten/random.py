"""Random numbers. They come from Wingrad's default generator, which a compiled graph seeds."""

from __future__ import annotations

from typing import Any

from wingrad.core.dtype import DType, bool_
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import random


@lowers(aten.native_dropout.default)
def dropout(x: Tensor, probability: float, train: bool | None) -> tuple[Any, ...]:
    if train is False:
        return x, lambda: x.new_ones(x.shape, dtype=bool_)
    kept = random.keep_mask(x.shape, 1 - probability, x.device)
    return dropout_backward(x, kept, 1 / (1 - probability) if probability < 1 else 0.0), kept


@lowers(aten.native_dropout_backward.default)
def dropout_backward(grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return grad * (kept.to(grad.dtype) * scale)


@lowers(aten.randint.low)
def randint(low: int, high: int, size: Shape, *, dtype: DType) -> Tensor:
    return random.randint(low, high, size, dtype=dtype)
