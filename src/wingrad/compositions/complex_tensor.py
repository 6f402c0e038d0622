"""Complex tensors, as pairs in a real one. So they have gradients, trace, export and use GPUs."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from wingrad.core.complexes import FORMS, Complex, RealOnlyError, holds_complex
from wingrad.core.device import Device
from wingrad.core.dim import differ
from wingrad.core.dtype import DType, float16, float32, float64
from wingrad.core.op import Array
from wingrad.core.spec import Shape, broadcast_shapes, require_float
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.fourier import as_numbers
from wingrad.ops.joining import stack
from wingrad.ops.promotion import array_as_tensor, as_operand, require_tensor

__all__ = [
    "ComplexTensor",
    "cdouble",
    "cfloat",
    "complex",
    "complex64",
    "complex128",
    "polar",
    "view_as_complex",
    "view_as_real",
]


@dataclass(frozen=True, repr=False)
class ComplexDType(Complex):
    """The element type of a complex tensor, whose two parts are each a `real`."""

    real: DType
    is_complex = True
    is_floating_point = False

    @property
    def itemsize(self) -> int:
        return 2 * self.real.itemsize

    @property
    def name(self) -> str:
        return f"complex{8 * self.itemsize}"

    def to_real(self) -> DType:
        return self.real

    def __repr__(self) -> str:
        return f"wingrad.{self.name}"


_OF_PARTS = {real: ComplexDType(real) for real in (float16, float32, float64)}
complex64 = cfloat = _OF_PARTS[float32]
complex128 = cdouble = _OF_PARTS[float64]


def _method(name: str) -> Callable[..., Any]:
    return lambda *operands: FORMS[name](*operands)


def _operators(name: str) -> tuple[Callable[..., Any], ...]:
    """The plain, the reflected and the in-place operator."""
    plain = _method(name)
    return plain, lambda z, other: plain(other, z), lambda z, other: z.copy_(plain(z, other))


# As a dataclass, it is taken apart like a tuple wherever tensors enter or leave a graph.
@dataclass(eq=False, repr=False)
class ComplexTensor(Complex):
    """Complex numbers, held as the real tensor `pairs` of the shape `(*shape, 2)`.

    It has arithmetic and a `Tensor`'s common methods, but is no `Tensor`. Whatever does not take
    it raises an error, and can be given `wg.view_as_real(z)`.

    ```python
    z = wg.tensor([3.0, 0.0]) + 4j
    assert z.abs().tolist() == [5, 4] and (z * z.conj()).real.tolist() == [25, 16]
    ```
    """

    pairs: Tensor

    __array_ufunc__ = None  # makes `array * z` come here
    __hash__ = object.__hash__
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("div")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __eq__, __ne__, __neg__, __abs__ = map(_method, ("eq", "ne", "neg", "abs"))
    T = property(_method("T"), doc="A view with the dimensions in reverse order.")
    mT = property(_method("mT"), doc="A view with the last two dimensions swapped.")  # noqa: N815
    H = property(lambda z: z.t().conj(), doc="The conjugate transpose of a matrix.")
    mH = property(_method("adjoint"), doc="The conjugate transposes of a batch of matrices.")
    data = property(_method("detach"), _method("set_data"), doc="The values without history.")

    @property
    def shape(self) -> Shape:
        """The sizes, without the 2 of the parts."""
        return self.pairs.shape[:-1]

    @property
    def ndim(self) -> int:
        """The number of dimensions, one fewer than `pairs` has."""
        return self.pairs.ndim - 1

    @property
    def dtype(self) -> ComplexDType:
        """`complex64` for parts of float32, and `complex128` for float64."""
        return _OF_PARTS[self.pairs.dtype]

    @property
    def device(self) -> Device:
        """Where the pairs lie."""
        return self.pairs.device

    @property
    def real(self) -> Tensor:
        """A view of the real parts, which can be written and assigned to."""
        return self.pairs[..., 0]

    @real.setter
    def real(self, value: Tensor | float) -> None:
        self.pairs[..., 0] = value

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts, which can be written and assigned to."""
        return self.pairs[..., 1]

    @imag.setter
    def imag(self, value: Tensor | float) -> None:
        self.pairs[..., 1] = value

    @property
    def requires_grad(self) -> bool:
        """Whether the backward pass reaches the pairs."""
        return self.pairs.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.pairs.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> ComplexTensor | None:
        """As in PyTorch, the gradient of the real part plus `1j` times that of the imaginary."""
        return None if self.pairs.grad is None else ComplexTensor(self.pairs.grad)

    @grad.setter
    def grad(self, gradient: ComplexTensor | None) -> None:
        self.pairs.grad = None if gradient is None else view_as_real(gradient)

    def __getattr__(self, name: str) -> Any:
        if name in FORMS and hasattr(Tensor, name):
            return partial(FORMS[name], self)
        if name in ("is_cuda", "is_leaf", "grad_fn"):
            return getattr(self.pairs, name)
        raise RealOnlyError("this function" if name[0] == "_" else f"Tensor.{name}")

    def __getitem__(self, key: Any) -> ComplexTensor:
        return ComplexTensor(self.pairs[_on_pairs(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs[_on_pairs(key)] = as_complex(value, self.pairs.dtype, self.pairs).pairs

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[ComplexTensor]:
        yield from self.unbind()

    def is_complex(self) -> bool:
        """True, where a `Tensor` says False."""
        return True

    def is_floating_point(self) -> bool:
        """False, as in PyTorch."""
        return False

    def numpy(self, *, force: bool = False) -> Array:
        """The values as a read-only array of NumPy's complex numbers."""
        return as_numbers(self.pairs.numpy(force=force))

    def tolist(self) -> Any:
        """The values as Python's complex numbers, in nested lists."""
        return self.numpy(force=True).tolist()

    def item(self) -> builtins.complex:
        """The only element, as a Python number."""
        return builtins.complex(self.real.item(), self.imag.item())

    def __complex__(self) -> builtins.complex:
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if format_spec else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        if "symbolic" in repr(self.pairs):
            return f"tensor(<symbolic {self.dtype.name}{tuple(self.shape)}>)"
        values = np.array2string(
            self.numpy(force=True), precision=4, separator=", ", prefix=" " * 7
        )
        return f"tensor({values}, dtype={self.dtype})"


def _on_pairs(key: Any) -> tuple[Any, ...]:
    return (*key, slice(None)) if isinstance(key, tuple) else (key, slice(None))


def complex(real: Tensor, imag: Tensor) -> ComplexTensor:
    """`real + 1j * imag`, for floating-point tensors of one dtype that broadcast."""
    require_float(*(require_tensor(part, "complex")._spec for part in (real, imag)))
    if real.shape != imag.shape:
        shape = broadcast_shapes(real.shape, imag.shape)
        real, imag = real.expand(shape), imag.expand(shape)
    return ComplexTensor(stack([real, imag], -1))


def polar(abs: Tensor, angle: Tensor) -> ComplexTensor:
    """The complex numbers with these magnitudes and angles: `abs * exp(1j * angle)`."""
    require_float(*(require_tensor(part, "polar")._spec for part in (abs, angle)))
    return complex(abs * angle.cos(), abs * angle.sin())


def view_as_complex(input: Tensor) -> ComplexTensor:
    """A view that reads a last dimension of size 2 as real and imaginary parts. Any strides do."""
    require_float(require_tensor(input, "view_as_complex")._spec)
    if not input.ndim or differ(input.shape[-1], 2):
        raise ShapeError(f"view_as_complex of {input._spec}: the last dimension must have size 2")
    return ComplexTensor(input.view(input.shape))


def view_as_real(input: ComplexTensor) -> Tensor:
    """The real tensor that holds `input`, with the two parts in a further last dimension."""
    if not isinstance(input, ComplexTensor):
        raise DTypeError(f"view_as_real takes a complex tensor, not a {type(input).__name__}")
    return input.pairs


def parts_of(value: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of any operand. A real one has None as the latter."""
    if holds_complex(value):
        return array_as_tensor(value.real), array_as_tensor(value.imag)
    return value, None


def as_complex(value: Any, dtype: DType, beside: Tensor) -> ComplexTensor:
    """Any operand as a complex tensor with parts of `dtype`, to be combined with `beside`."""
    if isinstance(value, ComplexTensor):
        z = ComplexTensor(value.pairs.to(dtype))
    else:
        real, imag = parts_of(value)
        real = as_operand(real, dtype, beside)
        z = complex(real, as_operand(0 if imag is None else imag, dtype, real))
    return z if z.ndim else ComplexTensor(z.pairs.to(beside.device))
