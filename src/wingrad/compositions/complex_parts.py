"""The parts of complex numbers, for complex tensors and for real ones."""

from __future__ import annotations

from math import pi
from typing import TypeVar

from wingrad.compositions.complex_tensor import ComplexTensor
from wingrad.core.complexes import form
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DTypeError
from wingrad.ops.pairs import conjugated
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import require_tensor

__all__ = [
    "adjoint",
    "angle",
    "conj",
    "conj_physical",
    "imag",
    "is_complex",
    "is_conj",
    "isreal",
    "real",
    "resolve_conj",
    "resolve_neg",
]

_Either = TypeVar("_Either", Tensor, ComplexTensor)


@register_method("is_complex")
def is_complex(input: Tensor | ComplexTensor) -> bool:
    """Whether `input` is a `ComplexTensor`."""
    return isinstance(input, ComplexTensor)


def real(input: Tensor | ComplexTensor) -> Tensor:
    """A view of the real parts. A real tensor is its own."""
    return input.real if isinstance(input, ComplexTensor) else require_tensor(input, "real")


def imag(input: ComplexTensor) -> Tensor:
    """A view of the imaginary parts. As in PyTorch, a real tensor has none and raises."""
    if not isinstance(input, ComplexTensor):
        raise DTypeError("only a complex tensor has imaginary parts; use wg.zeros_like")
    return input.imag


@form("isreal")
@register_method("isreal")
def isreal(input: Tensor | ComplexTensor) -> Tensor:
    """Where the imaginary part is zero, which for a real tensor is everywhere."""
    if isinstance(input, ComplexTensor):
        return input.imag == 0
    return require_tensor(input, "isreal").new_ones(input.shape).bool()


@form("angle")
@register_method("angle")
def angle(input: Tensor | ComplexTensor) -> Tensor:
    """The angle to the positive real axis, from -pi to pi. A negative real number has pi."""
    if isinstance(input, ComplexTensor):
        return input.imag.atan2(input.real)
    x = as_float(require_tensor(input, "angle"))
    return x.floor().masked_fill(x < 0, pi).masked_fill(x >= 0, 0)  # NaN stays, and no gradient


@form("conj")
@register_method("conj")
def conj(input: _Either) -> _Either:
    """The complex conjugates, as a copy where PyTorch gives a view. A real tensor is its own."""
    if isinstance(input, ComplexTensor):
        return ComplexTensor(conjugated(input.pairs))
    return require_tensor(input, "conj")


@form("conj_physical")
@register_method("conj_physical")
def conj_physical(input: _Either) -> _Either:
    """The same as `conj`, which in Wingrad always computes its result."""
    return conj(input)


@form("is_conj")
@register_method("is_conj")
def is_conj(input: Tensor | ComplexTensor) -> bool:
    """False: no tensor is a view with a conjugation pending."""
    return False


@form("resolve_conj")
@register_method("resolve_conj")
def resolve_conj(input: _Either) -> _Either:
    """`input` itself, as no conjugation is ever pending."""
    return input


@form("resolve_neg")
@register_method("resolve_neg")
def resolve_neg(input: _Either) -> _Either:
    """`input` itself, as no negation is ever pending."""
    return input


@form("adjoint")
@register_method("adjoint")
def adjoint(input: _Either) -> _Either:
    """The conjugate transposes of a batch of matrices. For real ones it is the view `.mT`."""
    return conj(input.mT if input.ndim else input)


for _name, _getter, _doc in (
    ("real", real, "The tensor itself, as it has no imaginary parts."),
    ("imag", imag, "Raises, as only a complex tensor has imaginary parts."),
    ("H", Tensor.t, "The conjugate transpose of a matrix, which for a real one is `.T`."),
    ("mH", adjoint, "The conjugate transposes of matrices, which for real ones are `.mT`."),
):
    setattr(Tensor, _name, property(_getter, doc=_doc))
