"""Arithmetic on two or more tensors that broadcast, and choosing between them."""

from __future__ import annotations

from typing import overload

import numpy as np

from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, bool_
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.op import Array, Call, Elementwise, Gradients, Kernel, Op, other_factor
from wingrad.core.spec import Spec, broadcast_shapes, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError
from wingrad.ops.pointwise import (
    ANY_KIND,
    FLOATING,
    NUMERIC,
    binary_function,
    pointwise,
    register_operator,
    zero_gradient,
)
from wingrad.ops.promotion import Promotion, as_operand, promote, require_tensor, result_type


def _sub_gradient(call: Call, grad: Tensor) -> Gradients:
    return grad, -grad if call.needs[1] else None


def _mul_gradient(call: Call, grad: Tensor) -> Gradients:
    a, b = call.inputs
    return grad * b if call.needs[0] else None, grad * a if call.needs[1] else None


def _div_gradient(call: Call, grad: Tensor) -> Gradients:
    a, b = call.inputs
    return grad / b if call.needs[0] else None, -grad * (a / b / b) if call.needs[1] else None


ADD = Op("add", pointwise(ANY_KIND), np.add, lambda call, grad: (grad, grad))
SUB = Op("sub", pointwise(NUMERIC), np.subtract, _sub_gradient)
MUL = Op("mul", pointwise(ANY_KIND), np.multiply, _mul_gradient, keeps=other_factor)
DIV = Op(
    "div",
    pointwise(FLOATING),
    np.divide,
    _div_gradient,
    keeps=lambda needs: (0, 1) if needs[1] else (1,),
)

_add = register_operator("add", binary_function(ADD, Promotion.WRAP))
_sub = register_operator("sub", binary_function(SUB, Promotion.WRAP))
mul = register_operator(
    "mul", binary_function(MUL, Promotion.WRAP, doc="`input * other`, element by element."), "mul"
)
true_divide = register_operator(
    "truediv",
    binary_function(
        DIV, Promotion.FLOAT, doc="`input / other`, in floating point for integers too."
    ),
    "true_divide",
)


def _scaled(input: Operand, other: Operand, alpha: Operand) -> Operand:
    if isinstance(alpha, int) and alpha == 1:
        return other
    dtype = result_type(input, other)
    if result_type(alpha).kind > dtype.kind:
        raise DTypeError(f"alpha={alpha} cannot scale {dtype.name} operands; cast them first")
    return mul(promote(input, other, rule=Promotion.WRAP)[1], alpha)


@register_method("add")
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input + alpha * other`."""
    return _add(input, _scaled(input, other, alpha))


@register_method("sub")
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input - alpha * other`."""
    return _sub(input, _scaled(input, other, alpha))


@register_method("addcmul")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    input, tensor1, tensor2 = promote(input, tensor1, tensor2)  # or the product may overflow
    return add(input, mul(tensor1, tensor2), alpha=value)


@register_method("addcdiv")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    input, tensor1, tensor2 = promote(input, tensor1, tensor2, rule=Promotion.FLOAT)
    return add(input, true_divide(tensor1, tensor2), alpha=value)


@register_method("lerp")
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, from the nearer end, so that weights 0 and 1 are exact."""
    input, end = promote(input, end, rule=Promotion.FLOAT)  # a difference of integers may wrap
    span = end - input
    if isinstance(weight, Tensor | np.ndarray):
        return where(weight < 0.5, input + span * weight, end - span * (1 - weight))
    return input + span * weight if weight < 0.5 else end - span * (1 - weight)


def _refusing_zero(divide: Kernel) -> Kernel:
    def kernel(a: Array, b: Array) -> Array:
        result: Array = divide(a, b)
        if b.dtype.kind != "f" and result.size and not b.all():
            raise ArgumentError("integer division by zero; cast to a float to get inf or nan")
        return result

    return kernel


def _trunc_divide(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _division(name: str, kernel: Kernel) -> Op:
    return Op(name, pointwise(NUMERIC), _refusing_zero(kernel), zero_gradient)


def _remainder(name: str, kernel: Kernel, quotient: Op) -> Op:
    """The op `a - b * quotient(a, b)`."""

    def gradient(call: Call, grad: Tensor) -> Gradients:
        return grad, -grad * apply(quotient, *call.inputs) if call.needs[1] else None

    return Op(
        name,
        pointwise(NUMERIC),
        _refusing_zero(kernel),
        gradient,
        keeps=lambda needs: (0, 1) if needs[1] else (),
    )


FLOOR_DIVIDE = _division("floor_divide", np.floor_divide)
TRUNC_DIVIDE = _division("trunc_divide", _trunc_divide)
REMAINDER = _remainder("remainder", np.remainder, FLOOR_DIVIDE)
FMOD = _remainder("fmod", np.fmod, TRUNC_DIVIDE)

floor_divide = register_operator(
    "floordiv",
    binary_function(FLOOR_DIVIDE, doc="`input // other`, which rounds down as Python does."),
    "floor_divide",
)
remainder = register_operator(
    "mod", binary_function(REMAINDER, doc="`input % other`, with the sign of `other`."), "remainder"
)
fmod = register_method("fmod")(
    binary_function(FMOD, doc="The remainder with the sign of `input`, as in C.")
)
_DIVISIONS = {None: true_divide, "floor": floor_divide, "trunc": binary_function(TRUNC_DIVIDE)}


@register_method("div")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, which `rounding_mode` "floor" rounds down and "trunc" towards zero."""
    if rounding_mode not in _DIVISIONS:
        raise ArgumentError(f"rounding_mode is one of {list(_DIVISIONS)}, not {rounding_mode!r}")
    return _DIVISIONS[rounding_mode](input, other)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # A negative power of an integer truncates to 0, but for those of 1 and -1.
    is_negative = exponent < 0
    power = np.power(base, np.where(is_negative, exponent & 1, exponent))
    return np.where(is_negative & (np.abs(base) != 1), 0, power)


def _pow_gradient(call: Call, grad: Tensor) -> Gradients:
    # Where the function is flat, the formulas give 0 * inf. Masking their arguments, not their
    # results, keeps higher derivatives finite too.
    base, exponent = call.inputs
    of_base = of_exponent = None
    if call.needs[0]:
        is_flat = (exponent == 0) & (base == 0) if call.needs[1] else exponent == 0
        of_base = grad * exponent * base ** (exponent - 1).masked_fill(is_flat, 0)
    if call.needs[1]:
        is_flat = (base == 0) & (exponent >= 0)
        of_exponent = grad * base**exponent * base.masked_fill(is_flat, 1).log()
    return of_base, of_exponent


def _atan2_gradient(call: Call, grad: Tensor) -> Gradients:
    y, x = call.inputs
    square = x * x + y * y
    scale = grad / square.masked_fill(square == 0, 1)
    return scale * x, -scale * y


POW = Op("pow", pointwise(NUMERIC), _power, _pow_gradient, keeps=True)
ATAN2 = Op("atan2", pointwise(FLOATING), np.arctan2, _atan2_gradient, keeps=True)

_pow = binary_function(POW)
atan2 = register_method("atan2")(
    binary_function(
        ATAN2, Promotion.FLOAT, doc="The angle of the point `(other, input)`, from -pi to pi."
    )
)


def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`. Either may be a number."""
    if isinstance(exponent, int) and exponent < 0 and result_type(input).kind is not Kind.FLOAT:
        raise ArgumentError(f"integers cannot be raised to the power {exponent}; use .float()")
    if isinstance(input, Tensor) and isinstance(exponent, float) and abs(exponent) == 0.5:
        return input.sqrt() if exponent > 0 else input.rsqrt()  # as in PyTorch, also at -inf
    return _pow(input, exponent)


register_operator("pow", pow, "pow")  # type: ignore[arg-type]


def _extremum(name: str, kernel: Kernel, loses: str) -> Op:
    """The larger or the smaller input. A tie splits the gradient."""

    def gradient(call: Call, grad: Tensor) -> Gradients:
        a, b = call.inputs
        share = where(a == b, grad / 2, grad)
        return [
            share.masked_fill(getattr(own, loses)(rival), 0) if needed else None
            for own, rival, needed in zip((a, b), (b, a), call.needs, strict=True)
        ]

    return Op(name, pointwise(ANY_KIND), kernel, gradient, keeps=True)


def _bound(name: str, kernel: Kernel, is_within: str) -> Op:
    """Like an extremum, but on a tie the whole gradient goes to the input, none to the bound."""

    def gradient(call: Call, grad: Tensor) -> Gradients:
        within = getattr(call.inputs[0], is_within)(call.inputs[1])
        return where(within, grad, 0), where(within, 0, grad) if call.needs[1] else None

    return Op(name, pointwise(NUMERIC), kernel, gradient, keeps=True)


MAXIMUM = _extremum("maximum", np.maximum, loses="lt")
MINIMUM = _extremum("minimum", np.minimum, loses="gt")
CLAMP_MIN = _bound("clamp_min", np.maximum, is_within="ge")
CLAMP_MAX = _bound("clamp_max", np.minimum, is_within="le")

maximum = register_method("maximum")(
    binary_function(
        MAXIMUM, doc="The larger of each pair. NaN wins, and a tie splits the gradient."
    )
)
minimum = register_method("minimum")(
    binary_function(
        MINIMUM, doc="The smaller of each pair. NaN wins, and a tie splits the gradient."
    )
)


@register_method("clamp", "clip")
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits each element to the range from `min` to `max`. Where these cross, it gives `max`."""
    steps = [(op, bound) for op, bound in ((CLAMP_MIN, min), (CLAMP_MAX, max)) if bound is not None]
    if not steps:
        raise ArgumentError("clamp needs min, max or both")
    result, *bounds = promote(input, *(bound for _, bound in steps))
    for (op, _), bound in zip(steps, bounds, strict=True):
        result = apply(op, result, bound)
    return result


@register_method("clamp_min")
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raises the elements below `min` to it."""
    return clamp(input, min=min)


@register_method("clamp_max")
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lowers the elements above `max` to it."""
    return clamp(input, max=max)


def _infer_where(condition: Spec, a: Spec, b: Spec) -> Spec:
    if condition.dtype is not bool_:
        raise DTypeError(f"the condition must be bool, not {condition.dtype.name}; use .bool()")
    require_same_dtype(a, b)
    return a.with_shape(broadcast_shapes(condition.shape, a.shape, b.shape))


def _where_gradient(call: Call, grad: Tensor) -> Gradients:
    condition = call.inputs[0]
    return (
        None,
        where(condition, grad, 0) if call.needs[1] else None,
        where(condition, 0, grad) if call.needs[2] else None,
    )


WHERE = Op("where", Elementwise(_infer_where), np.where, _where_gradient, keeps=(0,))


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Operand, input: Operand, other: Operand) -> Tensor: ...
def where(
    condition: Operand, input: Operand | None = None, other: Operand | None = None
) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` holds, else `other`. With neither, the indices where it holds."""
    (mask,) = promote(condition) if not isinstance(condition, Tensor) else (condition,)
    if input is None and other is None:
        return mask.nonzero(as_tuple=True)
    if input is None or other is None:
        raise ArgumentError("where takes a condition alone, or a condition and two values")
    return apply(WHERE, mask, *promote(input, other, beside=mask))


@register_method("where")
def _where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, else `other`."""
    return where(condition, input, other)


@register_method("masked_fill")
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input` with `value` wherever the bool `mask` holds. The dtype stays the same."""
    require_tensor(input, "masked_fill")
    return apply(WHERE, mask, as_operand(value, input.dtype, input), input)


@register_method("nan_to_num")
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities; by default with 0 and the dtype's finite extremes."""
    if not require_tensor(input, "nan_to_num").is_floating_point():
        return input.clone()
    largest = float(np.finfo(input.dtype.numpy).max)
    return (
        input.masked_fill(input.isnan(), nan or 0.0)
        .masked_fill(input == np.inf, largest if posinf is None else posinf)
        .masked_fill(input == -np.inf, -largest if neginf is None else neginf)
    )
