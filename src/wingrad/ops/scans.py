"""Running sums and products along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, int64
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.ops.joining import cat
from wingrad.ops.pointwise import FLOATING, pointwise
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import replaced


def accumulator(array: Array) -> Any:
    """The dtype in which a kernel totals `array`.

    NumPy sums pairwise only along the axis that is contiguous in memory. Along the others, a
    running float32 sum stops growing at 2**24 times its terms.
    """
    return np.float64 if array.dtype.kind == "f" else array.dtype


def in_total_dtype(input: Tensor, dtype: DType | None) -> Tensor:
    """`input` in the dtype of its sum or product, which for integers and bools is int64."""
    if dtype is None and input._spec.dtype.is_floating_point:
        return input
    return input.to(dtype or int64)


def _running(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda array, *, axis: ufunc.accumulate(array, axis, accumulator(array)).astype(
        array.dtype, copy=False
    )


def _recurrence(factors: Array, terms: Array, *, axis: int) -> Array:
    result = terms.copy(order="K")
    steps, factors = np.moveaxis(result, axis, 0), np.moveaxis(factors, axis, 0)
    for i in range(1, len(steps)):
        steps[i] += factors[i] * steps[i - 1]
    return result


def delayed(input: Tensor, axis: int, first: float) -> Tensor:
    """`input` moved one place along `axis`, with `first` in the place that this leaves."""
    edge = input.new_full(replaced(input.shape, axis, 1), first)
    return cat([edge, input], axis).narrow(axis, 0, input.shape[axis])


def backward_recurrence(factors: Tensor, terms: Tensor, axis: int) -> Tensor:
    """`s[i] = terms[i] + factors[i + 1] * s[i + 1]`."""
    factors = delayed(factors.flip(axis), axis, 0)
    return apply(RECURRENCE, factors, terms.flip(axis), axis=axis).flip(axis)


def _cumsum_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    return [grad.flip(axis).cumsum(axis).flip(axis)]


def _cumprod_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    # y[i] = x[i] * y[i - 1] is a recurrence. Unlike dividing y by x, this holds where x has zeros.
    return [backward_recurrence(call.inputs[0], grad, axis) * delayed(call.output, axis, 1)]


def _recurrence_gradient(call: Call, grad: Tensor, *, axis: int) -> Gradients:
    of_terms = backward_recurrence(call.inputs[0], grad, axis)
    return of_terms * delayed(call.output, axis, 0), of_terms


CUMSUM = Op("cumsum", lambda spec, *, axis: spec, _running(np.add), _cumsum_gradient)
CUMPROD = Op(
    "cumprod",
    lambda spec, *, axis: spec,
    _running(np.multiply),
    _cumprod_gradient,
    keeps=True,
    keeps_outputs=True,
)
# y[i] = factors[i] * y[i - 1] + terms[i], starting from y[0] = terms[0].
RECURRENCE = Op(
    "recurrence",
    pointwise(FLOATING),
    _recurrence,
    _recurrence_gradient,
    keeps=(0,),
    keeps_outputs=True,
)


def _scan(op: Op, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    input = in_total_dtype(require_tensor(input, op.name), dtype)
    axis = canonical_axis(dim, input.ndim)
    return apply(op, input, axis=axis) if input.ndim else input.clone()


@register_method("cumsum")
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running total along `dim`. Integers and bools are summed in int64."""
    return _scan(CUMSUM, input, dim, dtype)


@register_method("cumprod")
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Its gradient is right at zeros too."""
    return _scan(CUMPROD, input, dim, dtype)


def product_of_others(input: Tensor, axis: int) -> Tensor:
    """For each element, the product of all the others along `axis`, found without dividing."""
    before = delayed(input, axis, 1).cumprod(axis)
    after = delayed(input.flip(axis), axis, 1).cumprod(axis).flip(axis)
    return before * after
