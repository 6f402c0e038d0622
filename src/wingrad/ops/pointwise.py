"""What elementwise ops share: their shape rule, and the making of their public functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar

import numpy as np

from wingrad.core.complexes import COMPLEX, complex_form
from wingrad.core.dispatch import apply, dispatch
from wingrad.core.dtype import DType, Kind, float16, float32
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.op import Array, Call, Elementwise, Gradients, Op
from wingrad.core.spec import Spec, broadcast_shapes, require_same_dtype
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DTypeError
from wingrad.ops.cast import cast
from wingrad.ops.creation import scalar, zeros_like
from wingrad.ops.promotion import Promotion, as_operand, promote, result_type

ANY_KIND = (Kind.BOOL, Kind.INTEGER, Kind.FLOAT)
NUMERIC = (Kind.INTEGER, Kind.FLOAT)
INTEGRAL = (Kind.BOOL, Kind.INTEGER)
FLOATING = (Kind.FLOAT,)

_Function = TypeVar("_Function", bound=Callable[..., Any])


class UnaryFunction(Protocol):
    def __call__(self, input: Tensor) -> Tensor: ...


class BinaryFunction(Protocol):
    def __call__(self, input: Operand, other: Operand) -> Tensor: ...


def pointwise(kinds: tuple[Kind, ...], result: DType | None = None) -> Callable[..., Spec]:
    """The shape rule for inputs that broadcast and have one dtype, of one of `kinds`."""

    def infer(first: Spec, *others: Spec, **_: Any) -> Spec:
        require_same_dtype(first, *others)
        if first.dtype.kind not in kinds:
            accepted = " or ".join(kind.name.lower() for kind in kinds)
            raise DTypeError(
                f"the dtype must be {accepted}, not {first.dtype.name}; cast with .to(dtype)"
            )
        shape = broadcast_shapes(first.shape, *(other.shape for other in others))
        return Spec(shape, result or first.dtype, first.device)

    return Elementwise(infer)


def widened(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """`kernel`, computing float16 in float32 so that a formula of several steps rounds once."""

    @wraps(kernel)
    def compute(*arrays: Array, **attrs: Any) -> Array:
        if arrays[0].dtype.type is not np.float16:
            return kernel(*arrays, **attrs)
        return kernel(*(array.astype(np.float32) for array in arrays), **attrs).astype(np.float16)

    return compute


def zero_gradient(call: Call, grad: Tensor) -> Gradients:
    """The gradient rule of a step function."""
    return [zeros_like(grad)] * len(call.inputs)


def as_float(input: Tensor) -> Tensor:
    """`input`, as float32 if it holds integers. What is no tensor is left for `apply` to refuse."""
    if isinstance(input, Tensor) and not input._spec.dtype.is_floating_point:
        return cast(input, float32)
    return input


def named(function: _Function, name: str, doc: str) -> _Function:
    """A function that a factory has made, with the name and the docstring that a user sees."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def unary_function(op: Op, *aliases: str, to_float: bool = True, doc: str = "") -> UnaryFunction:
    """The public function of `op`, also registered as a method under its name and `aliases`."""

    def function(input: Tensor) -> Tensor:
        return dispatch(op, (as_float(input) if to_float else input,), {})[0]

    return register_method(op.name, *aliases)(named(function, op.name, doc))


def binary_function(op: Op, rule: Promotion = Promotion.EXACT, *, doc: str = "") -> BinaryFunction:
    """A function that promotes its two operands by `rule` and applies `op`."""
    keeps_integers, compares = rule is not Promotion.FLOAT, rule is Promotion.WIDEN

    def function(input: Operand, other: Operand) -> Tensor:
        if isinstance(input, Tensor):  # the usual cases, which need no promotion
            dtype = input._spec.dtype
            if isinstance(other, Tensor):
                if other._spec.dtype is dtype and (keeps_integers or dtype.is_floating_point):
                    return dispatch(op, (input, other), {})[0]
            elif type(other) in (float, int) and dtype.is_floating_point and dtype is not float16:
                return apply(op, input, scalar(other, dtype, input))
        if isinstance(input, COMPLEX) or isinstance(other, COMPLEX):
            return complex_form(op.name, input, other)  # type: ignore[no-any-return]
        if not compares and result_type(input, other) is float16:
            # A factor such as 1e5 is no float16, although the product may be.
            beside = promote(input, other)[0]
            wide = (as_operand(value, float32, beside) for value in (input, other))
            return cast(apply(op, *wide), float16)
        return apply(op, *promote(input, other, rule=rule))

    return named(function, op.name, doc)


def register_operator(symbol: str, function: BinaryFunction, *names: str) -> BinaryFunction:
    """Make `function` the operator `__symbol__`, its reflection and the methods `names`."""
    register_method(f"__r{symbol}__")(lambda self, other: function(other, self))
    return register_method(f"__{symbol}__", *names)(function)
