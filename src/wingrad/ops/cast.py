"""Changing a tensor's element type or device, and copying it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wingrad.core import dtype as dtypes
from wingrad.core.complexes import Complex, complex_form
from wingrad.core.device import CPU, Device, DeviceLike, as_device, backend
from wingrad.core.device_array import on_host
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, as_dtype
from wingrad.core.formats import MemoryFormat, lies_in, strides_in
from wingrad.core.mode import mode
from wingrad.core.op import Array, Elementwise, Op
from wingrad.core.outdated import Outdated
from wingrad.core.spec import Spec
from wingrad.core.storage import is_shared, owner_of
from wingrad.core.tensor import Tensor, register_method, wrap
from wingrad.core.views import Viewing, view_of
from wingrad.errors import ArgumentError, DeviceError, DTypeError


def _clone(array: Array) -> Array:
    # An array that cannot change is its own copy, unless it keeps a far larger one alive.
    if is_shared(array) or (array.base is not None and owner_of(array).nbytes > 2 * array.nbytes):
        return array.copy(order="K")
    return array


CLONE = Op(
    "clone", Elementwise(lambda spec: spec), _clone, lambda call, grad: [grad], outdated="read"
)
# An identity that no pass looks through, so that work which is repeated on purpose is not merged.
BARRIER = Op("barrier", lambda spec: spec, lambda array: array, lambda call, grad: [grad])
CAST = Op(
    "cast",
    Elementwise(lambda spec, *, dtype: spec.with_dtype(dtype)),
    lambda array, *, dtype: array.astype(dtype.numpy),
    lambda call, grad, *, dtype: [grad],
    outdated="carry",
)


def _transfer(array: Array, *, device: Device) -> Array:
    return on_host(array) if device == CPU else backend(device.type).receive(array, device)


TRANSFER = Op(
    "transfer",
    Elementwise(lambda spec, *, device: spec._replace(device=device)),
    _transfer,
    lambda call, grad, *, device: [moved(grad, call.inputs[0].device)],
    outdated="carry",
)


def _infer_reinterpret(x: Spec, *, dtype: DType) -> Spec:
    if dtype.itemsize != x.dtype.itemsize:
        raise DTypeError(f"its bits cannot be read as {dtype.name}, which has another width")
    return x.with_dtype(dtype)


def _reinterpret(array: Array, *, dtype: DType) -> Array:
    # A bool whose byte is neither 0 nor 1 would compare unequal to both.
    return array.astype(np.bool_) if dtype is dtypes.bool_ else array.view(dtype.numpy)


REINTERPRET = Op("reinterpret", _infer_reinterpret, _reinterpret, outdated="carry")


@register_method("clone")
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The same values in a tensor that can be written to without regard to `input`."""
    if memory_format is not None:
        return _in_format(clone(input), memory_format)
    is_plain = isinstance(input, Tensor) and type(input._data) is np.ndarray and not input._strides
    if is_plain and mode.recorder is None and not (input._requires_grad and mode.grad_enabled):
        return wrap(_clone(input._data), input._spec)
    return apply(CLONE, input)


@register_method("contiguous")
def contiguous(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor itself, or a clone where PyTorch would copy. No op minds the strides."""
    strides = input._current()._strides
    if memory_format is None:
        return input if strides is None else row_major_copy(input)
    if lies_in(memory_format, input._spec.shape, strides):
        return input
    return _in_format(row_major_copy(input), memory_format)


def _in_format(fresh: Tensor, memory_format: MemoryFormat) -> Tensor:
    fresh._strides = strides_in(memory_format, fresh._spec.shape, fresh._strides)
    return fresh


def row_major_copy(input: Tensor) -> Tensor:
    """A result that is no view and that PyTorch would lay out afresh."""
    result = clone(input)
    result._strides = None
    if type(input._current()._data) is Outdated:
        result._data = Outdated(result._data)
    return result


def loadable(input: Tensor) -> Tensor:
    """`input`, to be copied into another tensor, which even an outdated entry may be."""
    return input._snapshot() if type(input._current()._data) is Outdated else input


def cast(input: Tensor, dtype: DType) -> Tensor:
    return input if input._spec.dtype is dtype else apply(CAST, input, dtype=dtype)


def moved(input: Tensor, device: Device) -> Tensor:
    return input if input._spec.device == device else apply(TRANSFER, input, device=device)


def reinterpret(input: Tensor, dtype: DType) -> Tensor:
    """The same bits, read as another dtype of the same width."""
    if input.dtype is dtype:
        return input
    strides = input._current()._strides
    return view_of(input, Viewing(REINTERPRET, input._spec, lambda: strides, dtype=dtype))


@register_method("to")
def to(
    input: Tensor,
    *targets: DType | DeviceLike | Tensor,
    device: DeviceLike = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other)`.

    `non_blocking` permits a transfer to return early, and does not require it.
    """
    if flags := [target for target in targets if type(target) is bool]:  # non_blocking, copy
        copy, targets = copy or flags[1:] == [True], targets[: -len(flags)]
    for target in targets:
        if isinstance(target, DType | type):
            dtype = as_dtype(target)
        elif isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, Device | str) or type(target) is int:
            device = target
        elif isinstance(target, Complex):
            return complex_form("to", input, *targets, device=device, copy=copy)
        elif target is not None:
            raise ArgumentError(f"to() takes a Wingrad dtype, a device or a tensor, not {target!r}")
    result = input if device is None else moved(input, as_device(device))
    if dtype is not None and isinstance(dtype, Complex):
        return complex_form("to", result, dtype)  # type: ignore[no-any-return]
    result = result if dtype is None else cast(result, as_dtype(dtype))
    result = clone(input) if copy and result is input else result
    if memory_format in (None, MemoryFormat.preserve_format):
        return result
    return contiguous(result, memory_format)


@register_method("type_as")
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The values with the dtype and on the device of `other`."""
    return to(input, other)


@register_method("cpu")
def cpu(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The values in the host's memory; the tensor itself if they are there."""
    return to(input, "cpu", memory_format=memory_format)


@register_method("cuda")
def cuda(input: Tensor, device: DeviceLike = None, non_blocking: bool = False) -> Tensor:
    """The values on a GPU, by default the current one."""
    target = as_device("cuda" if device is None else device)
    if target == CPU:
        raise DeviceError("cuda() takes a GPU; for any device, use .to(device)")
    return moved(input, target)


def _cast_to(name: str, dtype: DType) -> Callable[..., Tensor]:
    def method(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        if memory_format is None:
            return cast(input, dtype)
        return to(input, dtype, memory_format=memory_format)

    method.__name__, method.__doc__ = name, f"The values as {dtype.name}."
    return method


for _name, _dtype in {
    "half": dtypes.float16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "bool": dtypes.bool_,
}.items():
    register_method(_name)(_cast_to(_name, _dtype))
