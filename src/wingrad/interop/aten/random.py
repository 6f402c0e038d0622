"""Random numbers. They come from Wingrad's default generator, which a compiled graph seeds."""

from __future__ import annotations

from typing import Any

from wingrad.core.dtype import DType, bool_
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, decline, lowers
from wingrad.ops import random


def _require_default(generator: object) -> None:
    if generator is not None:
        decline("one of PyTorch's generators")


@lowers(aten.native_dropout.default)
def dropout(x: Tensor, probability: float, train: bool | None) -> tuple[Any, ...]:
    if train is False:
        return x, lambda: x.new_ones(x.shape, dtype=bool_)
    kept = random.keep_mask(x.shape, 1 - probability, x.device)
    return dropout_backward(x, kept, 1 / (1 - probability) if probability < 1 else 0.0), kept


@lowers(aten.native_dropout_backward.default)
def dropout_backward(grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return grad * (kept.to(grad.dtype) * scale)


@lowers(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(x: Tensor, p: Tensor | float | None = None, *, generator: object) -> Tensor:
    _require_default(generator)
    if isinstance(p, Tensor):
        return random.bernoulli(p.expand(x.shape)).to(x.dtype)
    return random.bernoulli(x, p)


lowers(aten.rand.default)(random.rand)
lowers(aten.randn.default)(random.randn)
lowers(aten.randint.default, aten.randint.low)(random.randint)
lowers(aten.randperm.default)(random.randperm)
lowers(aten.rand_like.default)(random.rand_like)
lowers(aten.randn_like.default)(random.randn_like)
lowers(aten.randint_like.default, aten.randint_like.low_dtype)(random.randint_like)


@lowers(aten.uniform.default)
def uniform(x: Tensor, low: float, high: float, *, generator: object) -> Tensor:
    _require_default(generator)
    return x.new_zeros(x.shape).uniform_(low, high)


@lowers(aten.normal_functional.default)
def normal_like(x: Tensor, mean: float, std: float, *, generator: object) -> Tensor:
    _require_default(generator)
    return random.normal(mean, std, x.shape, dtype=x.dtype)


@lowers(aten.normal.float_float, aten.normal.Tensor_float)
def normal(*arguments: Any, generator: object, dtype: DType | None = None) -> Tensor:
    _require_default(generator)
    return random.normal(*arguments, dtype=dtype)


@lowers(aten.exponential.default)
def exponential(x: Tensor, rate: float, *, generator: object) -> Tensor:
    # Never 0, since sampling by Gumbel's trick takes its logarithm.
    return uniform(x, 2.0**-25, 1, generator=generator).log() / -rate


@lowers(aten.multinomial.default)
def multinomial(weights: Tensor, count: int, replacement: bool, *, generator: object) -> Tensor:
    _require_default(generator)
    return random.multinomial(weights, count, replacement)
