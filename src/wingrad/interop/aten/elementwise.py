"""Arithmetic, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad.core.dtype import DType
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers, prims
from wingrad.ops.elementwise import where


def _method(name: str) -> Callable[..., Any]:
    return lambda x, *args: getattr(x, name)(*args)


# Operators that are a tensor's method of the same name, in each of these overloads that they have.
_OVERLOADS = ("default", "Tensor", "Scalar", "Tensor_Scalar", "Tensor_Tensor")
_METHODS = """
    abs cos erf exp log neg reciprocal rsqrt sin sqrt
    mul pow maximum minimum clamp eq ne lt le gt ge
    logical_and logical_not logical_or bitwise_and bitwise_not bitwise_or masked_fill
"""
for _name in _METHODS.split():
    _packet = getattr(aten, _name)
    _found = [getattr(_packet, each) for each in _OVERLOADS if each in _packet.overloads()]
    lowers(*(each for each in _found if each is not aten.pow.Scalar))(_method(_name))


def _times(x: Any, alpha: float) -> Any:
    return x if alpha == 1 else x * alpha


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(x: Any, other: Operand, alpha: float = 1) -> Any:
    return x + _times(other, alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Any, other: Operand, alpha: float = 1) -> Any:
    return x - _times(other, alpha)


@lowers(aten.div.Tensor, aten.div.Scalar)
def div(x: Tensor, other: Operand) -> Tensor:
    return x / other


lowers(aten.where.self)(where)


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def to_copy(x: Tensor, dtype: DType) -> Tensor:
    return x.to(dtype)
