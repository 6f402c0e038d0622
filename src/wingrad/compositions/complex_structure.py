"""How complex tensors are made, cast, viewed, joined and written to."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from wingrad.compositions.complex_arithmetic import promoted
from wingrad.compositions.complex_tensor import (
    ComplexDType,
    ComplexTensor,
    as_complex,
    complex,
    complex64,
    complex128,
    parts_of,
    view_as_complex,
    view_as_real,
)
from wingrad.core.complexes import FORMS, RealOnlyError, form
from wingrad.core.dtype import DType, float32, float64
from wingrad.core.spec import canonical_axis
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ShapeError
from wingrad.ops import creation, random
from wingrad.ops.exchange import from_numpy
from wingrad.ops.fourier import as_pairs
from wingrad.ops.joining import cat, stack
from wingrad.ops.padding import pad
from wingrad.ops.sizes import Sizes, as_sizes, distinct_axes, existing_axis

_Either = Tensor | ComplexTensor


def _real(value: Any) -> Any:
    """What stands for a complex tensor or dtype in the call that makes one part."""
    return value.real if isinstance(value, ComplexTensor | ComplexDType) else value


@form("to", "type_as")
def _to(input: _Either, *targets: Any, memory_format: Any = None, **options: Any) -> _Either:
    dtype = options.get("dtype") or input.dtype
    for target in targets:
        dtype = (
            target if isinstance(target, DType | ComplexDType) else getattr(target, "dtype", dtype)
        )
    if isinstance(dtype, ComplexDType):
        held = input.pairs if isinstance(input, ComplexTensor) else input
    else:
        warnings.warn("a cast to a real dtype drops the imaginary parts; use .real", stacklevel=2)
        held = _real(input).clone()
    result = held.to(*map(_real, targets), **{key: _real(each) for key, each in options.items()})
    if isinstance(input, ComplexTensor) and isinstance(dtype, ComplexDType):
        return input if result is held else ComplexTensor(result)
    return as_complex(result, result.dtype, result) if isinstance(dtype, ComplexDType) else result


@form("type")
def _type(input: ComplexTensor, dtype: Any, non_blocking: bool = False) -> _Either:
    return _to(input, dtype)


@form("tensor")
def _tensor(
    data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> ComplexTensor:
    if isinstance(dtype, DType):
        raise RealOnlyError(str(dtype))
    if isinstance(data, _Either):
        z = promoted(data.detach())[0] if dtype is None else _to(data.detach(), dtype)
        pairs: Any = view_as_real(z)  # type: ignore[arg-type]
    else:
        array = np.asarray(data)
        pairs = as_pairs(array if array.dtype.kind == "c" else array.astype(np.complex128))
        dtype = dtype or (None if hasattr(data, "dtype") else float32)
    options = {"dtype": _real(dtype), "device": device, "requires_grad": requires_grad}
    return ComplexTensor(creation.tensor(pairs, **options))


@form("as_tensor")
def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> _Either:
    if isinstance(data, _Either):
        return _to(data, dtype=dtype, device=device)
    return _tensor(data, dtype=dtype, device=device)


def _made(function: Callable[..., Tensor], /, *arguments: Any, **options: Any) -> _Either:
    """What a function makes that takes a `dtype`, or a tensor whose dtype it copies."""
    dtype = options["dtype"] = options.get("dtype") or getattr(arguments[0], "dtype", None)
    arguments, options["dtype"] = tuple(map(_real, arguments)), _real(dtype)
    if isinstance(dtype, DType):
        return function(*arguments, **options)
    requires_grad = options.pop("requires_grad", False)
    real = function(*arguments, **options)
    name = function.__name__
    imag = function(*arguments, **options) if name.startswith("rand") else real.new_zeros(())
    pairs = complex(real, imag).pairs
    if name.startswith("randn"):  # the two parts share a variance of 1
        pairs = pairs * sqrt(0.5)
    return ComplexTensor(pairs.requires_grad_(requires_grad))


for _module, _names in {
    creation: "empty eye ones zeros empty_like ones_like zeros_like new_ones new_zeros",
    random: "rand randn rand_like randn_like",
}.items():
    FORMS.update({name: partial(_made, getattr(_module, name)) for name in _names.split()})
FORMS["new_empty"] = FORMS["new_zeros"]


@form("full")
def _full(size: Sequence[int], fill_value: Any, *, dtype: Any = None, **options: Any) -> Any:
    requires_grad = options.pop("requires_grad", False)
    value = _tensor(np.complex128(fill_value).item(), dtype=dtype, **options)
    return value.expand(size).clone().requires_grad_(requires_grad)


def _on_pairs(name: str, input: ComplexTensor, /, *arguments: Any, **options: Any) -> ComplexTensor:
    options.pop("memory_format", None)  # here and in `_to`: it changes no value
    result = getattr(input.pairs, name)(*arguments, **options)
    return input if result is input.pairs else ComplexTensor(result)


for _name in ("clone", "contiguous", "cpu", "cuda", "detach", "nan_to_num", "uniform_", "zero_"):
    FORMS[_name] = partial(_on_pairs, _name)


def _shaped(how: str, name: str, input: ComplexTensor, /, *arguments: Any, **options: Any) -> Any:
    """The pairs, brought by the method `how` to the shape that `name` gives one part."""
    if any(isinstance(each, DType | ComplexDType) for each in (*arguments, *options.values())):
        raise RealOnlyError("a view as another dtype")
    shape = getattr(input.real, name)(*map(_real, arguments), **options).shape
    return _on_pairs(how, input, (*shape, 2))


for _how, _names in {
    "view": "view view_as squeeze unsqueeze unflatten",
    "reshape": "reshape reshape_as flatten ravel",
    "expand": "expand expand_as broadcast_to",
}.items():
    FORMS.update({name: partial(_shaped, _how, name) for name in _names.split()})


@form("permute")
def _permute(input: ComplexTensor, *order: Sizes, dims: Sizes = ()) -> ComplexTensor:
    axes = distinct_axes(as_sizes(*order) if order else dims, input.ndim)
    return _on_pairs("permute", input, (*axes, input.ndim))


def _axes(input: ComplexTensor, dims: Sizes) -> list[int]:
    return [canonical_axis(dim, input.ndim) for dim in as_sizes(dims)]


@form("movedim")
def _movedim(input: ComplexTensor, source: Sizes, destination: Sizes) -> ComplexTensor:
    return _on_pairs("movedim", input, _axes(input, source), _axes(input, destination))


@form("transpose")
def _transpose(input: ComplexTensor, dim0: int, dim1: int) -> ComplexTensor:
    return _on_pairs("transpose", input, *_axes(input, (dim0, dim1)))


@form("diagonal")
def _diagonal(input: ComplexTensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> ComplexTensor:
    return ComplexTensor(input.pairs.diagonal(offset, *_axes(input, (dim1, dim2))).mT)


@form("t")
def _t(input: ComplexTensor) -> ComplexTensor:
    if input.ndim > 2:
        raise ShapeError(f"t() takes up to 2 dimensions, not {input.shape}; use .transpose(a, b)")
    return _transpose(input, 0, -1)


def _axis(name: str, input: ComplexTensor, dim: int) -> int:
    return existing_axis(name, dim, input.ndim)


def _pieces(name: str, input: ComplexTensor, *how: Any, dim: int) -> tuple[ComplexTensor, ...]:
    return tuple(map(ComplexTensor, getattr(input.pairs, name)(*how, _axis(name, input, dim))))


@form("cat")
def _cat(tensors: Sequence[_Either], dim: int = 0) -> ComplexTensor:
    pairs = [z.pairs for z in promoted(*tensors)]
    pairs = [each for each in pairs if each.shape != (0, 2)] or pairs  # which joins anything
    return ComplexTensor(cat(pairs, existing_axis("cat", dim, pairs[0].ndim - 1)))


@form("stack")
def _stack(tensors: Sequence[_Either], dim: int = 0) -> ComplexTensor:
    pairs = [z.pairs for z in promoted(*tensors)]
    return ComplexTensor(stack(pairs, canonical_axis(dim, pairs[0].ndim)))


@form("copy_")
def _copy(input: ComplexTensor, src: Any, non_blocking: bool = False) -> ComplexTensor:
    return _on_pairs("copy_", input, as_complex(src, input.pairs.dtype, input.pairs).pairs)


def _in_place(name: str, input: ComplexTensor, /, *arguments: Any, **options: Any) -> ComplexTensor:
    return _copy(input, FORMS[name](input, *arguments, **options))


def _reshaped_in_place(name: str, input: ComplexTensor, /, *arguments: Any, **options: Any) -> Any:
    input.pairs = FORMS[name](input, *arguments, **options).pairs
    return input


for _name in (
    "add", "conj_physical", "cos", "cumsum", "div", "exp", "log", "masked_fill", "mul", "neg",
    "pow", "reciprocal", "sgn", "sin", "sqrt", "square", "sub", "tril", "triu", "true_divide",
):  # fmt: skip
    FORMS[f"{_name}_"] = partial(_in_place, _name)
for _name in ("squeeze", "t", "transpose", "unsqueeze"):
    FORMS[f"{_name}_"] = partial(_reshaped_in_place, _name)


@form("normal_")
def _normal(input: ComplexTensor, mean: float = 0.0, std: float = 1.0, **options: Any) -> Any:
    return _on_pairs("normal_", input, mean, std * sqrt(0.5), **options)


@form("cfloat")
@register_method("cfloat")
def _cfloat(input: _Either, **options: Any) -> Any:
    """The values as a complex tensor with parts of float32."""
    return _to(input, complex64, **options)


@form("cdouble")
@register_method("cdouble")
def _cdouble(input: _Either, **options: Any) -> Any:
    """The values as a complex tensor with parts of float64."""
    return _to(input, complex128, **options)


@form("backward")
def _backward(input: ComplexTensor, gradient: Any = None, *rest: Any, **options: Any) -> None:
    if gradient is None:
        raise RealOnlyError("backward() without a gradient")
    input.pairs.backward(view_as_real(gradient), *rest, **options)


FORMS.update(
    of_pairs=ComplexTensor,
    is_contiguous=lambda input: input.pairs.is_contiguous(),
    fill_=lambda input, value: _copy(input, value),
    float=lambda input, **options: _to(input, float32, **options),
    double=lambda input, **options: _to(input, float64, **options),
    size=lambda input, dim=None: input.shape if dim is None else input.real.size(dim),
    dim=lambda input: input.ndim,
    numel=lambda input: prod(input.shape),
    element_size=lambda input: input.dtype.itemsize,
    T=lambda input: _permute(input, range(input.ndim)[::-1]),
    mT=lambda input: _transpose(input, -2, -1),
    narrow=lambda z, dim, start, length: _on_pairs(
        "narrow", z, _axis("narrow", z, dim), start, length
    ),
    select=lambda z, dim, index: _on_pairs("select", z, _axis("select", z, dim), index),
    split=lambda input, split_size, dim=0: _pieces("split", input, split_size, dim=dim),
    chunk=lambda input, chunks, dim=0: _pieces("chunk", input, chunks, dim=dim),
    unbind=lambda input, dim=0: _pieces("unbind", input, dim=dim),
    from_numpy=lambda array: view_as_complex(from_numpy(as_pairs(array))),
    set_data=lambda input, value: setattr(input.pairs, "data", view_as_real(value)),
    retain_grad=lambda input: input.pairs.retain_grad(),
)


@form("pad")
def _pad(input: ComplexTensor, amounts: Sequence[int], mode: str, value: float | None) -> Any:
    real, imag = parts_of(value)
    return complex(pad(input.real, amounts, mode, real), pad(input.imag, amounts, mode, imag))


for _alias, _name in {
    "absolute": "abs",
    "concatenate": "cat",
    "divide": "div",
    "moveaxis": "movedim",
    "multiply": "mul",
    "negative": "neg",
    "subtract": "sub",
    "swapaxes": "transpose",
}.items():
    FORMS[_alias] = FORMS[_name]
