"""Bringing the operands of an op to one dtype, by PyTorch's rules.

Operands rank in three tiers: tensors with dimensions, tensors without, and numbers. A lower tier
has a say only if it is of a higher kind (bool < integer < float), so `float32 * 2.5` stays float32
and `int64 * 2.5` becomes float32. Arrays count as tensors; NumPy scalars and Dims as numbers.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

import numpy as np

from wingrad.core.complexes import Complex, RealOnlyError
from wingrad.core.dtype import (
    DEFAULT_OF_KIND,
    DType,
    Kind,
    float32,
    float64,
    int64,
    kind_of_number,
    promote_types,
)
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.ops.cast import cast
from wingrad.ops.creation import fits, scalar, tensor


class Promotion(Enum):
    """What an op does with integers. The first three differ on a number that the dtype lacks."""

    EXACT = auto()  # refuses the number
    WRAP = auto()  # wraps it around, as the result would be anyway
    WIDEN = auto()  # widens the dtype, so that `uint8 < 300` is true
    FLOAT = auto()  # computes in floating point


def result_type(*operands: Operand) -> DType:
    """The dtype in which `operands` are combined."""
    tiers: list[DType | None] = [None, None, None]
    for operand in map(array_as_tensor, operands):
        if isinstance(operand, Tensor):
            tier, dtype = (0 if operand._spec.shape else 1), operand._spec.dtype
        else:
            tier, dtype = 2, DEFAULT_OF_KIND[kind_of_number(operand)]
        tiers[tier] = promote_types(tiers[tier] or dtype, dtype)
    return max(filter(None, tiers), key=lambda dtype: dtype.kind)  # the first wins a tie


def promote(
    *operands: Operand, rule: Promotion = Promotion.EXACT, beside: Tensor | None = None
) -> list[Tensor]:
    """`operands` as tensors of one dtype. If all are numbers, `beside` gives the device."""
    values = list(map(array_as_tensor, operands))
    dtype = result_type(*values)
    if beside is None:
        beside = next((value for value in values if isinstance(value, Tensor)), None)
    if beside is None:
        raise DTypeError("at least one operand must be a tensor; convert with wg.tensor()")
    if rule is Promotion.FLOAT and not dtype.is_floating_point:
        dtype = float32
    if dtype.kind is Kind.INTEGER:
        for position, value in enumerate(values):
            if isinstance(value, Tensor) or fits(value, dtype):
                continue
            if rule is Promotion.WIDEN:
                dtype = int64 if fits(value, int64) and dtype.itemsize < 8 else float64
            elif rule is Promotion.WRAP and fits(value, int64):
                values[position] = np.int64(value).astype(dtype.numpy)
    return [as_operand(value, dtype, beside) for value in values]


def as_operand(value: Operand, dtype: DType, beside: Tensor) -> Tensor:
    """`value` as a tensor of `dtype`, to be combined with `beside`."""
    value = array_as_tensor(value)
    return cast(value, dtype) if isinstance(value, Tensor) else scalar(value, dtype, beside)


def require_tensor(value: object, function: str) -> Tensor:
    if not isinstance(value, Tensor):
        if isinstance(value, Complex):
            raise RealOnlyError(function)
        # With its module, since other libraries have a Tensor too.
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise DTypeError(f"{function} takes Wingrad tensors, not {kind}; convert with wg.tensor()")
    return value


def array_as_tensor(operand: Any) -> Any:
    return tensor(operand) if isinstance(operand, np.ndarray) else operand
