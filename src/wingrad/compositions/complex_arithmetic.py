"""What arithmetic, comparisons and products do with complex operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

from wingrad import linalg
from wingrad.compositions.complex_parts import angle, conj
from wingrad.compositions.complex_tensor import ComplexTensor, as_complex, complex, parts_of, polar
from wingrad.core.complexes import FORMS, RealOnlyError, form, holds_complex
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, float32
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.ops import elementwise
from wingrad.ops.einsum import einsum
from wingrad.ops.pairs import MAGNITUDE, PRODUCT, conjugated
from wingrad.ops.promotion import array_as_tensor, as_operand, result_type
from wingrad.ops.sizes import as_sizes


def common_type(*operands: Any) -> tuple[DType, Tensor]:
    """The dtype of the result's parts, and a tensor on its device."""
    parts = [array_as_tensor(parts_of(operand)[0]) for operand in operands]
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if not tensors:
        raise DTypeError("at least one operand must be a tensor; convert with wg.tensor()")
    dtype = result_type(*parts)
    return dtype if dtype.is_floating_point else float32, max(tensors, key=Tensor.dim)


def promoted(*operands: Any) -> list[ComplexTensor]:
    dtype, beside = common_type(*operands)
    return [as_complex(operand, dtype, beside) for operand in operands]


def _with_factor(z: Any, factor: Any) -> tuple[Tensor, Tensor]:
    """The pairs of `z`, and a real factor in the shape that scales them."""
    dtype, beside = common_type(z, factor)
    factor = as_operand(factor, dtype, beside)
    return as_complex(z, dtype, beside).pairs, factor.unsqueeze(-1) if factor.ndim else factor


@form("add")
def _add(input: Any, other: Any, *, alpha: Any = 1) -> ComplexTensor:
    z, w = promoted(input, other)
    return ComplexTensor(z.pairs + (w if alpha == 1 else _mul(w, alpha)).pairs)


@form("sub")
def _sub(input: Any, other: Any, *, alpha: Any = 1) -> ComplexTensor:
    z, w = promoted(input, other)
    return ComplexTensor(z.pairs - (w if alpha == 1 else _mul(w, alpha)).pairs)


@form("mul")
def _mul(input: Any, other: Any) -> ComplexTensor:
    for z, factor in ((input, other), (other, input)):
        if not holds_complex(factor):
            return ComplexTensor(elementwise.mul(*_with_factor(z, factor)))
    z, w = promoted(input, other)
    return ComplexTensor(apply(PRODUCT, z.pairs, w.pairs))


@form("div", "true_divide")
def _div(input: Any, other: Any, *, rounding_mode: None = None) -> ComplexTensor:
    if rounding_mode:
        raise RealOnlyError("rounding_mode")
    if not holds_complex(other):
        return ComplexTensor(elementwise.true_divide(*_with_factor(input, other)))
    z, w = promoted(input, other)
    length = _abs(w).unsqueeze(-1)  # twice, as its square may overflow
    return ComplexTensor(apply(PRODUCT, z.pairs, conjugated(w.pairs / length)) / length)


@form("pow")
def _pow(input: Any, exponent: Any) -> ComplexTensor:
    z, w = promoted(input, exponent)
    if isinstance(exponent, int | float) and exponent % 1 == 0 and 1 <= abs(exponent) <= 64:
        power = ComplexTensor(z.pairs.clone())
        for bit in f"{int(abs(exponent)):b}"[1:]:
            power = _mul(_mul(power, power), z) if bit == "1" else _mul(power, power)
        return power if exponent > 0 else _div(1, power)
    is_zero = _eq(z, 0)
    power = _exp(_mul(w, _log(_where(is_zero, 1, z))))
    return _where(is_zero, w.real.new_zeros(()) ** w.real.detach(), power)


@form("abs")
def _abs(input: ComplexTensor) -> Tensor:
    return apply(MAGNITUDE, input.pairs)


@form("exp")
def _exp(input: ComplexTensor) -> ComplexTensor:
    length, turn = input.real.exp(), input.imag
    overflows = (length == inf) & (turn == 0)  # and is real
    return complex(length * turn.cos(), length.masked_fill(overflows, 0) * turn.sin())


@form("log")
def _log(input: ComplexTensor) -> ComplexTensor:
    return complex(_abs(input).log(), angle(input))


@form("sgn")
def _sgn(input: ComplexTensor) -> ComplexTensor:
    is_zero = (length := _abs(input)) == 0
    return _where(is_zero, 0, _div(input, length.masked_fill(is_zero, 1)))


@form("eq")
def _eq(input: Any, other: Any) -> Tensor:
    z, w = promoted(input, other)
    return (z.pairs == w.pairs).all(-1)


@form("isclose")
def _isclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    z, w = promoted(input, other)
    distance = _abs(_sub(z, w))
    is_close = _eq(z, w) | (distance.isfinite() & (distance <= atol + rtol * _abs(w)))
    return is_close | (z.isnan() & w.isnan()) if equal_nan else is_close


@form("where")
def _where(condition: Any, input: Any, other: Any) -> ComplexTensor:
    if isinstance(condition, ComplexTensor):  # as a method
        condition, input = input, condition
    z, w = promoted(input, other)
    return ComplexTensor(z.pairs.where(condition.unsqueeze(-1), w.pairs))


FORMS.update(
    neg=lambda input: ComplexTensor(-input.pairs),
    square=lambda input: _mul(input, input),
    reciprocal=lambda input: _div(1, input),
    sqrt=lambda input: polar(_abs(input).sqrt(), angle(input) / 2),
    sin=lambda z: complex(z.real.sin() * z.imag.cosh(), z.real.cos() * z.imag.sinh()),
    cos=lambda z: complex(z.real.cos() * z.imag.cosh(), -z.real.sin() * z.imag.sinh()),
    isnan=lambda input: input.pairs.isnan().any(-1),
    isinf=lambda input: input.pairs.isinf().any(-1),
    isfinite=lambda input: input.pairs.isfinite().all(-1),
    ne=lambda input, other: ~_eq(input, other),
    equal=lambda input, other: input.shape == other.shape and bool(_eq(input, other).all()),
    allclose=lambda *operands, **options: bool(_isclose(*operands, **options).all()),
    masked_fill=lambda input, mask, value: _where(mask, value, input).to(input.dtype),
    vdot=lambda input, other: FORMS["dot"](conj(input), other),
)


@form("norm")
def _norm(input: ComplexTensor, p: Any = "fro", *rest: Any, **options: Any) -> Tensor:
    if p == "nuc":
        raise RealOnlyError("the nuclear norm")
    return _abs(input).norm(p, *rest, **options)


def multilinear(function: Callable[..., Tensor], /, *arguments: Any, **options: Any) -> Any:
    """A function that is linear in each tensor, from its results for the parts."""
    if holds_complex(options.get("dtype")):
        options["dtype"] = options["dtype"].real
        arguments = promoted(arguments[0])[0], *arguments[1:]
    if holds_complex([*options.values()]):
        raise RealOnlyError("a keyword argument")
    position = next((i for i, each in enumerate(arguments) if holds_complex(each)), None)
    if position is None:
        return function(*arguments, **options)
    before, after = arguments[:position], arguments[position + 1 :]
    parts = parts_of(arguments[position])
    a, b = (multilinear(function, *before, part, *after, **options) for part in parts)
    return complex(a, b) if isinstance(a, Tensor) else complex(a.real - b.imag, a.imag + b.real)


def _by_method(name: str, input: Tensor, /, *arguments: Any, **options: Any) -> Tensor:
    result: Tensor = getattr(input, name)(*arguments, **options)
    return result


for _name in (
    *("bmm", "dot", "inner", "kron", "matmul", "mm", "mv", "outer"),
    *("cumsum", "diag", "diag_embed", "mean", "sum", "trace", "tril", "triu"),
    *("flip", "gather", "index_select", "masked_select", "take_along_dim"),
    *("repeat", "repeat_interleave", "roll", "tile"),
):
    FORMS[_name] = partial(multilinear, partial(_by_method, _name))


@form("einsum")
def _einsum(equation: str, *operands: Any) -> Any:
    listed = operands[0] if isinstance(operands[0], Sequence) else operands
    return multilinear(einsum, equation, *listed)


@form("linalg.vector_norm")
def _vector_norm(x: ComplexTensor, *rest: Any, **options: Any) -> Tensor:
    return linalg.vector_norm(_abs(x), *rest, **options)


@form("linalg.norm")
def _linalg_norm(
    input: ComplexTensor, ord: Any = None, dim: Any = None, *rest: Any, **options: Any
) -> Tensor:
    if ord in ("nuc", 2, -2) and (input.ndim if dim is None else len(as_sizes(dim))) == 2:
        raise RealOnlyError("a norm of singular values")
    return linalg.norm(_abs(input), ord, dim, *rest, **options)
