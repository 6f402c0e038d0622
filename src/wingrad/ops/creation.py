"""Making tensors from data, from a shape and from a range."""

from __future__ import annotations

import math
from collections import UserList, deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypedDict, Unpack

import numpy as np

from wingrad.core.device import CPU, Device, DeviceLike, as_device
from wingrad.core.device_array import on_host
from wingrad.core.dim import Dim, deferred, known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import (
    DEFAULT_OF_KIND,
    DType,
    Kind,
    as_dtype,
    float16,
    float32,
    float64,
    int64,
    kind_of_number,
)
from wingrad.core.formats import Layout, MemoryFormat, strides_in
from wingrad.core.mode import Symbol, mode, recording
from wingrad.core.op import Array, Op
from wingrad.core.size import Size
from wingrad.core.spec import Shape, Spec
from wingrad.core.tensor import Tensor, from_array, register_method, wrap
from wingrad.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from wingrad.ops.sizes import Sizes, as_sizes, require_sizes


def fits(number: Any, dtype: DType) -> bool:
    """Whether `number` is within the range of `dtype`. Floats overflow to infinity, so they fit."""
    if dtype.kind is not Kind.INTEGER or isinstance(number, Dim):
        return True
    limits = np.iinfo(dtype.numpy)
    return bool(limits.min - 1 < number < limits.max + 1)


class _NegativeZero(float):
    """Plans are looked up by their attributes, and a plain -0.0 would find the plan for 0.0."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self


_NEGATIVE_ZERO = _NegativeZero(-0.0)


def as_fill(value: Any) -> Any:
    """A number as the attribute of an op that writes it."""
    is_negative_zero = type(value) is float and value == 0 and math.copysign(1, value) < 0
    return _NEGATIVE_ZERO if is_negative_zero else value


def require_fit(number: Any, dtype: DType) -> None:
    if not fits(number, dtype):
        raise ArgumentError(f"{number} is out of range for {dtype.name}; use a wider dtype")


def _infer_filled(*, shape: Shape, dtype: DType, device: Device, **_: Any) -> Spec:
    require_sizes(shape)
    return Spec(shape, dtype, device)


def _full(*, shape: Shape, value: float, dtype: DType, device: Device) -> Array:
    require_fit(value, dtype)
    return np.full(shape, value, dtype.numpy)


def _arange(*, shape: Shape, start: float, step: float, dtype: DType, device: Device) -> Array:
    return (start + step * np.arange(shape[0])).astype(dtype.numpy, copy=False)


def _linspace(*, shape: Shape, start: float, end: float, dtype: DType, device: Device) -> Array:
    return np.linspace(start, end, shape[0]).astype(dtype.numpy, copy=False)


FULL = Op("full", _infer_filled, _full)
ARANGE = Op("arange", _infer_filled, _arange)
LINSPACE = Op("linspace", _infer_filled, _linspace)


class Hints(TypedDict, total=False):
    """PyTorch's keywords about storage, which change no value."""

    layout: Layout | None
    pin_memory: bool | None


def require_hints(
    layout: Layout | None = None, pin_memory: bool | None = None, **unknown: object
) -> None:
    if unknown:
        raise DTypeError(f"the argument {next(iter(unknown))}= is not supported in making a tensor")
    if layout not in (None, Layout.strided):
        raise ArgumentError(f"the layout {layout!r} is not supported; all tensors are strided")


def _create(
    op: Op,
    shape: Shape,
    dtype: DType,
    device: DeviceLike,
    requires_grad: bool = False,
    **attrs: Any,
) -> Tensor:
    result = apply(op, shape=shape, dtype=as_dtype(dtype), device=as_device(device), **attrs)
    return result.requires_grad_() if requires_grad else result


def _number(value: Any) -> Any:
    """`value` as a Python number or a Dim, which is what an attribute may be."""
    if isinstance(value, Tensor | np.generic):
        return value.item()
    if not isinstance(value, int | float | Dim):
        raise DTypeError(f"expected a number, not {type(value).__name__}")
    return value


def graph_of(tensor: Tensor) -> AbstractContextManager[None]:
    """Lets ops that do not take `tensor` find its graph, outside that graph's `with` block."""
    if mode.recorder is None and isinstance(tensor._data, Symbol) and tensor._data.is_in_graph:
        return recording(tensor._data.recorder())
    return nullcontext()


_SCALAR_SPECS = {dtype: Spec((), dtype) for dtype in (float16, float32, float64)}
_FITS_EVERY_FLOAT = 65504


def scalar(number: Any, dtype: DType, beside: Tensor) -> Tensor:
    """A number or a Dim as a tensor without dimensions, to be combined with `beside`."""
    is_small = type(number) in (float, int) and -_FITS_EVERY_FLOAT <= number <= _FITS_EVERY_FLOAT
    if is_small and dtype.is_floating_point and beside._spec.device is CPU:
        result = wrap(np.array(number, dtype.numpy), _SCALAR_SPECS[dtype])
        if mode.recorder is None and not (
            isinstance(beside._data, Symbol) and beside._data.is_in_graph
        ):
            return result
        return (mode.recorder or beside._data.recorder()).constant(result)
    return new_full(beside, (), number, dtype=dtype)


def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """A copy of `data`. Python floats give float32; an array keeps its dtype."""
    require_hints(**hints)
    if isinstance(data, Tensor):
        result = data._snapshot().clone().to(device=device, dtype=dtype)
    elif not known(data):
        result = full((), data, dtype=dtype, device=device)
    else:
        result = from_array(_copy(data, dtype and as_dtype(dtype))).to(device=device)
    return result.requires_grad_() if requires_grad else result


def _copy(data: Any, dtype: DType | None) -> Array:
    if isinstance(data, deque | UserList):
        data = list(data)
    if isinstance(data, list | tuple) and _starts_with_lone_element(data):
        data = _with_lone_elements_bare(data)
    try:
        # Asked for a copy, the `__array__` of PyTorch's tensors makes NumPy warn.
        array = np.array(np.asarray(data) if hasattr(data, "__array__") else data)
    except DeviceError:  # such as a list of losses
        return _copy(_on_cpu(data), dtype)
    except ValueError as error:
        raise ShapeError(f"the data must be rectangular: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DTypeError(
            f"a tensor holds real numbers of up to 64 bits, not the {array.dtype} data in this "
            f"{type(data).__name__}"
        )
    if dtype is None:
        is_python_float = array.dtype == np.float64 and not any(_float64_leaves(data))
        dtype = float32 if is_python_float else as_dtype(array.dtype)
    elif isinstance(data, int | float | list | tuple) and array.size:
        require_fit(array.min().item(), dtype)
        require_fit(array.max().item(), dtype)
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy, copy=False)


def _starts_with_lone_element(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, Tensor) and data.numel() == 1


def _with_lone_elements_bare(data: Any) -> Any:
    """As in PyTorch, a listed tensor of one element counts as a number, whatever its shape."""
    if isinstance(data, list | tuple):
        return list(map(_with_lone_elements_bare, data))
    is_lone = isinstance(data, Tensor) and data.numel() == 1
    return data._host_array().reshape(()) if is_lone else data


def _on_cpu(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return list(map(_on_cpu, data))
    return data.cpu() if isinstance(data, Tensor) else on_host(data)


def _float64_leaves(data: Any) -> Iterator[bool]:
    """For each item of nested `data` that has a dtype of its own, whether that is float64."""
    if isinstance(data, list | tuple | deque):
        for item in data:
            if type(item) is not float:
                yield from _float64_leaves(item)
    elif type(data) is not float:
        yield np.asarray(data).dtype.type is np.float64


def full(
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """One number throughout. Without `dtype`, the number's kind decides it."""
    require_hints(**hints)
    value = _number(fill_value)
    dtype = dtype or DEFAULT_OF_KIND[kind_of_number(value)]
    return _create(FULL, as_sizes(size), dtype, device, requires_grad, value=as_fill(value))


def zeros(*size: Sizes, dtype: DType | None = None, **options: Any) -> Tensor:
    """Zeros, by default in float32. `options` are `device` and `requires_grad`."""
    return full(options.pop("size", as_sizes(*size)), 0.0, dtype=dtype, **options)


def ones(*size: Sizes, dtype: DType | None = None, **options: Any) -> Tensor:
    """Ones, by default in float32. `options` are `device` and `requires_grad`."""
    return full(options.pop("size", as_sizes(*size)), 1.0, dtype=dtype, **options)


def empty(*size: Sizes, dtype: DType | None = None, **options: Any) -> Tensor:
    """Zeros: a tensor never exposes stale memory."""
    memory_format = options.pop("memory_format", None)
    fresh = zeros(*size, dtype=dtype, **options)
    return laid_out_like(fresh, fresh, memory_format)


def from_data_or_size(given: tuple[Any, ...], dtype: DType, device: DeviceLike) -> Tensor:
    """What `Tensor(...)` and its kin make: a sequence is data, and integers or a `Size` a shape."""
    first = given[0] if given else 0
    if len(given) != 1 or isinstance(first, Size | int | np.integer):
        return zeros(*(given or [0]), dtype=dtype, device=device)
    if isinstance(first, float | np.floating):
        raise DTypeError(f"{first} is neither a size nor a sequence; use wg.tensor({first})")
    if isinstance(first, Tensor):
        return first.to(device, dtype)
    return tensor(first, dtype=dtype, device=device)


@register_method("new_full")
def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """`full`, by default with this tensor's dtype and device."""
    require_hints(**hints)
    shape, dtype, value = as_sizes(size), dtype or input.dtype, as_fill(_number(fill_value))
    device = input.device if device is None else device
    with graph_of(input):
        return _create(FULL, shape, dtype, device, requires_grad, value=value)


@register_method("new_zeros", "new_empty")
def new_zeros(input: Tensor, *size: Sizes, **options: Any) -> Tensor:
    """`zeros`, by default with this tensor's dtype and device."""
    return new_full(input, options.pop("size", as_sizes(*size)), 0, **options)


@register_method("new_ones")
def new_ones(input: Tensor, *size: Sizes, **options: Any) -> Tensor:
    """`ones`, by default with this tensor's dtype and device."""
    return new_full(input, options.pop("size", as_sizes(*size)), 1, **options)


@register_method("new_tensor")
def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """A copy of `data`, by default with this tensor's dtype and device."""
    require_hints(**hints)
    dtype, device = dtype or input.dtype, input.device if device is None else device
    return tensor(data, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    input: Tensor, fill_value: float, *, memory_format: MemoryFormat | None = None, **options: Any
) -> Tensor:
    """One number, in the shape of `input` and by default with its dtype and device."""
    return laid_out_like(input, new_full(input, input.shape, fill_value, **options), memory_format)


def laid_out_like(
    input: Tensor, fresh: Tensor, memory_format: MemoryFormat | None = None
) -> Tensor:
    """`fresh`, by default with the order of axes that `input` has in memory."""
    if memory_format is not None:
        fresh._strides = strides_in(memory_format, input._spec.shape, input._strides)
    elif input._strides:
        fresh._strides = input._dense_strides()
    return fresh


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """Zeros, in the shape of `input` and by default with its dtype and device."""
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """Ones, in the shape of `input` and by default with its dtype and device."""
    return full_like(input, 1, **options)


empty_like = zeros_like


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """`start`, `start + step`, ... short of `end`. One argument alone is the end."""
    require_hints(**hints)
    start, end, step = map(_number, (0, start, step) if end is None else (start, end, step))
    default = float32 if any(isinstance(bound, float) for bound in (start, end, step)) else int64
    counts_up = (start, step) == (0, 1) and isinstance(end, Dim)
    if dtype is int64:  # PyTorch counts this one dtype in integers
        start, end, step = map(_whole, (start, end, step))
    length: Any = end if counts_up else deferred(_range_length, start, end, step)
    if dtype and as_dtype(dtype).kind is Kind.INTEGER:
        start, step = _whole(start), _whole(step)  # after the length, as in PyTorch
    return _create(
        ARANGE, (length,), dtype or default, device, requires_grad, start=start, step=step
    )


def count_beside(tensor: Tensor, count: int) -> Tensor:
    """`arange(count)`, on the device of `tensor` and in its graph."""
    with graph_of(tensor):
        return arange(count, device=tensor.device)


def _whole(bound: Any) -> Any:
    """A range of integers drops the fractions of its bounds, and not those of its values."""
    return int(bound) if isinstance(bound, float) and math.isfinite(bound) else bound


def _range_length(start: float, end: float, step: float) -> int:
    if step == 0 or not math.isfinite(end - start) or not (end - start) * step >= 0:
        raise ArgumentError(f"arange cannot get from {start} to {end} in steps of {step}")
    if isinstance(end - start + step, int):
        return -int((start - end) // step)
    return math.ceil((end - start) / step)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, with both."""
    require_hints(**hints)
    bounds = {"start": _number(start), "end": _number(end)}
    if dtype and as_dtype(dtype).kind is Kind.INTEGER:
        bounds = {name: _whole(bound) for name, bound in bounds.items()}
    return _create(LINSPACE, as_sizes(steps), dtype or float32, device, requires_grad, **bounds)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **hints: Unpack[Hints],
) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on the diagonal and zeros elsewhere."""
    require_hints(**hints)
    rows, columns = as_sizes(n, n if m is None else m)
    on_diagonal = arange(rows, device=device).unsqueeze(1) == arange(columns, device=device)
    return on_diagonal.to(dtype or float32).requires_grad_(requires_grad)
