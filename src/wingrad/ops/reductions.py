"""Sums, products, extrema, statistics and norms over axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import overload

import numpy as np

from wingrad.core.dim import Dim
from wingrad.core.dispatch import apply, dispatch
from wingrad.core.dtype import DType, bool_, float16, float32, int64, uint8
from wingrad.core.methods.arithmetic import Axes, Extremum
from wingrad.core.op import Array, Call, Gradients, Op
from wingrad.core.spec import Shape, Spec, canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.cast import cast
from wingrad.ops.creation import scalar
from wingrad.ops.elementwise import maximum, minimum, where
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import require_tensor
from wingrad.ops.scans import accumulator, in_total_dtype, product_of_others
from wingrad.ops.sizes import distinct_axes


def _axes(input: Tensor, dim: Axes) -> Shape:
    """The axes to reduce, sorted. None and, as in PyTorch, an empty list mean all."""
    ndim = len(require_tensor(input, "a reduction")._spec.shape)
    if dim is None:
        return tuple(range(ndim))
    axes = (canonical_axis(dim, ndim),) if type(dim) is int else sorted(distinct_axes(dim, ndim))
    return tuple(axes if axes and ndim else range(ndim))


def _infer(spec: Spec, *, axes: Shape, keepdims: bool) -> Spec:
    if keepdims:
        return spec.with_shape(tuple(1 if i in axes else n for i, n in enumerate(spec.shape)))
    return spec.with_shape(tuple(n for i, n in enumerate(spec.shape) if i not in axes))


def _infer_extremum(spec: Spec, *, axes: Shape, keepdims: bool) -> Spec:
    if 0 in (spec.shape[axis] for axis in axes):
        raise ShapeError("an empty dimension has no largest or smallest element")
    return _infer(spec, axes=axes, keepdims=keepdims)


def _infer_position(spec: Spec, *, axis: int, keepdims: bool) -> Spec:
    return _infer_extremum(spec, axes=(axis,), keepdims=keepdims).with_dtype(int64)


def _with_axes(reduced: Tensor, call: Call, axes: Shape) -> Tensor:
    """`reduced` with the reduced axes back in place, so that it broadcasts against the input."""
    return reduced.reshape(_infer(call.inputs[0]._spec, axes=axes, keepdims=True).shape)


def _accumulating(ufunc: np.ufunc) -> Callable[..., Array]:
    def kernel(array: Array, *, axes: Shape, keepdims: bool) -> Array:
        total = ufunc.reduce(array, axes, accumulator(array), keepdims=keepdims)
        return np.asanyarray(total, array.dtype)

    return kernel


def _selecting(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda array, *, axes, keepdims: ufunc.reduce(array, axes, keepdims=keepdims)


def _sum_gradient(call: Call, grad: Tensor, *, axes: Shape, keepdims: bool) -> Gradients:
    return [_with_axes(grad, call, axes).expand(call.inputs[0].shape)]


def _prod_gradient(call: Call, grad: Tensor, *, axes: Shape, keepdims: bool) -> Gradients:
    (axis,) = axes
    return [_with_axes(grad, call, axes) * product_of_others(call.inputs[0], axis)]


def _extremum_gradient(call: Call, grad: Tensor, *, axes: Shape, keepdims: bool) -> Gradients:
    input = call.inputs[0]
    wins = (input == _with_axes(call.output, call, axes)) | input.isnan()
    return [where(wins, _with_axes(grad, call, axes) / sum(wins, axes, keepdim=True), 0)]


def _extremum(name: str, ufunc: np.ufunc) -> Op:
    return Op(
        name, _infer_extremum, _selecting(ufunc), _extremum_gradient, keeps=True, keeps_outputs=True
    )


SUM = Op("sum", _infer, _accumulating(np.add), _sum_gradient)
PROD = Op("prod", _infer, _accumulating(np.multiply), _prod_gradient, keeps=True)
AMAX = _extremum("amax", np.maximum)
AMIN = _extremum("amin", np.minimum)
ANY = Op("any", _infer, _selecting(np.logical_or))
ALL = Op("all", _infer, _selecting(np.logical_and))
ARGMAX = Op("argmax", _infer_position, np.argmax)
ARGMIN = Op("argmin", _infer_position, np.argmin)


def _reduce(op: Op, input: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    return apply(op, input, axes=_axes(input, dim), keepdims=bool(keepdim))


def _count(input: Tensor, dim: Axes) -> int:
    return math.prod(input.shape[axis] for axis in _axes(input, dim))


def _widened(input: Tensor, function: str) -> Tensor:
    """A floating-point `input` in a dtype whose intermediate sums do not overflow."""
    spec = require_tensor(input, function)._spec
    if not spec.dtype.is_floating_point:
        raise DTypeError(f"{function} of {spec}: the input must be floating-point; use .float()")
    return cast(input, float32) if spec.dtype is float16 else input


@register_method("sum")
def sum(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The total over `dim`, or over everything. Integers and bools are summed in int64."""
    attrs = {"axes": _axes(input, dim), "keepdims": bool(keepdim)}
    return dispatch(SUM, (in_total_dtype(input, dtype),), attrs)[0]


@register_method("prod")
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product over `dim`, or over everything. Its gradient is right at zeros too."""
    input = in_total_dtype(require_tensor(input, "prod"), dtype)
    return _along_one_axis(
        lambda x, axis, keep: apply(PROD, x, axes=(axis,), keepdims=keep), input, dim, keepdim
    )


def _along_one_axis(
    reduce: Callable[[Tensor, int, bool], Tensor], input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    """`reduce` along `dim` or, if that is None, along the flattened input."""
    axes = _axes(input, dim)
    if len(axes) == 1:
        return reduce(input, axes[0], bool(keepdim))
    if dim is not None and axes:
        raise ArgumentError(f"dim must be one dimension or None, not {dim}")
    result = reduce(input.reshape(input.numel()), 0, False)
    return result.reshape((1,) * input.ndim) if keepdim else result


@register_method("mean")
def mean(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average over `dim`, or over everything. Integers need a floating-point `dtype`."""
    input = input.to(dtype) if dtype else input
    axes = _axes(input, dim)
    total = apply(SUM, _widened(input, "mean"), axes=axes, keepdims=bool(keepdim))
    return cast(total / math.prod(map(input.shape.__getitem__, axes)), input.dtype)


@register_method("amax")
def amax(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The largest values. Ties share the gradient."""
    return _reduce(AMAX, input, dim, keepdim)


@register_method("amin")
def amin(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The smallest values. Ties share the gradient."""
    return _reduce(AMIN, input, dim, keepdim)


def _position(op: Op, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return _along_one_axis(
        lambda x, axis, keep: apply(op, x, axis=axis, keepdims=keep), input, dim, keepdim
    )


@register_method("argmax")
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest value. NaN counts as the largest and as the smallest."""
    return _position(ARGMAX, input, dim, keepdim)


@register_method("argmin")
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest value; without `dim`, in the flattened tensor."""
    return _position(ARGMIN, input, dim, keepdim)


def _select(op: Op, input: Tensor, dim: int, keepdim: bool) -> Extremum:
    indices = _position(op, input, dim, keepdim=True)
    if not input.ndim:
        return Extremum(input.clone(), indices)
    values = input.gather(dim, indices)
    return (
        Extremum(values, indices)
        if keepdim
        else Extremum(values.squeeze(dim), indices.squeeze(dim))
    )


@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Extremum: ...
@register_method("max")
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | Extremum:
    """The largest element; along `dim`, with its indices; or of two tensors, elementwise."""
    if isinstance(dim, Tensor):
        return maximum(input, dim)
    if other is not None:
        return maximum(input, other)
    return amax(input, (), keepdim) if dim is None else _select(ARGMAX, input, dim, keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Extremum: ...
@register_method("min")
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | Extremum:
    """The smallest element; along `dim`, with its indices; or of two tensors, elementwise."""
    if isinstance(dim, Tensor):
        return minimum(input, dim)
    if other is not None:
        return minimum(input, other)
    return amin(input, (), keepdim) if dim is None else _select(ARGMIN, input, dim, keepdim)


def _quantify(op: Op, input: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    # Here alone PyTorch reads an empty list as no axes, and answers uint8 with uint8.
    axes = () if dim in ((), []) else _axes(input, dim)
    result = apply(op, input.bool(), axes=axes, keepdims=bool(keepdim))
    return result.to(uint8 if input.dtype is uint8 else bool_)


@register_method("any")
def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether some element along `dim` is nonzero. Of no elements, that is false."""
    return _quantify(ANY, input, dim, keepdim)


@register_method("all")
def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every element along `dim` is nonzero. Of no elements, that is true."""
    return _quantify(ALL, input, dim, keepdim)


@register_method("count_nonzero")
def count_nonzero(input: Tensor, dim: Axes = None) -> Tensor:
    """How many elements along `dim` are not zero. NaN counts."""
    return sum(input != 0, dim)


def _variance(
    input: Tensor, dim: Axes, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
    if isinstance(dim, bool):  # PyTorch's older form, `var(input, unbiased)`
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise ArgumentError("give either unbiased or correction, not both")
    input = _widened(input, "var")
    deviation = input - mean(input, dim, keepdim=True)
    count: int | Dim = _count(input, dim)
    freedom = (scalar(count, input.dtype, input) - correction).clamp(min=0)
    return sum(deviation * deviation, dim, keepdim) / freedom


@register_method("var")
def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The sum of squared deviations over `count - correction`, where `correction` defaults to 1."""
    return _variance(input, dim, unbiased, keepdim, correction).to(input.dtype)


@register_method("std")
def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where that is 0, the gradient is 0."""
    return _power(_variance(input, dim, unbiased, keepdim, correction), 0.5).to(input.dtype)


def _power(base: Tensor, exponent: float) -> Tensor:
    """`base ** exponent` with the subgradient 0 at a base of 0, where the slope may be infinite."""
    if exponent >= 1:
        return base if exponent == 1 else base**exponent
    is_zero = base == 0
    power = base.masked_fill(is_zero, 1) ** exponent
    return power.masked_fill(is_zero, 0 if exponent > 0 else math.inf)


@register_method("norm")
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The `p`-norm of the elements along `dim`, taken as one vector; "nuc" is a matrix's."""
    if p == "nuc":
        matrix_norm = import_module("wingrad.linalg").matrix_norm
        nuclear: Tensor = matrix_norm(input, p, _axes(input, dim), keepdim, dtype=dtype)
        return nuclear
    order = 2 if p in ("fro", None) else p
    if order is None or isinstance(order, str):
        raise ArgumentError(f"p must be a number, 'fro' or 'nuc', not {p!r}")
    input = input.to(dtype) if dtype else input
    wide = _widened(input, "norm")
    if order == 2:
        result = _power(sum(wide * wide, dim, keepdim), 0.5)
    elif order == 0:
        result = sum(wide.abs().sign(), dim, keepdim)
    elif math.isinf(order):
        result = (amax if order > 0 else amin)(wide.abs(), dim, keepdim)
    else:
        result = _power(sum(_power(wide.abs(), order), dim, keepdim), 1 / order)
    return result.to(input.dtype)


@register_method("logsumexp")
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `dim`, without overflow."""
    input = as_float(input)
    wide = _widened(input, "logsumexp")
    if _count(input, dim) == 0:
        return sum(input, dim, keepdim).log()
    shift = amax(wide.detach(), dim, keepdim=True)
    shift = shift.masked_fill(shift.isinf(), 0)
    total = sum((wide - shift).exp(), dim, keepdim)
    return (total.log() + shift.reshape(total.shape)).to(input.dtype)
