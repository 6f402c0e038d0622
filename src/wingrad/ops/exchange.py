"""Tensors to and from NumPy, DLPack, Python's numbers and text, and `copy` and `pickle`."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np

from wingrad.core.device import CPU, DeviceLike, backend
from wingrad.core.device_array import DLPACK_CUDA, DeviceArray, on_host
from wingrad.core.dtype import DEFAULT_OF_KIND, DType, float32
from wingrad.core.locks import write_lock
from wingrad.core.mode import Symbol, mode, recording
from wingrad.core.op import Array
from wingrad.core.outdated import thawed
from wingrad.core.storage import is_shared, shared
from wingrad.core.strides import canonical
from wingrad.core.tensor import Tensor, from_array, register_method
from wingrad.core.views import Alias, Limit, alias_of, join, take_memory
from wingrad.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DTypeError,
    ShapeError,
    WingradError,
)
from wingrad.ops.creation import from_data_or_size, tensor


def _is_writable(array: Array) -> bool:
    return isinstance(array, DeviceArray) or array.flags.writeable


def from_numpy(array: Array) -> Tensor:
    """A tensor on the memory of `array`, so that a write to either changes both.

    It refuses a write in a traced function, and one while a backward pass needs the old values.
    """
    if not isinstance(array, np.ndarray):
        raise DTypeError(f"from_numpy takes an array, not {type(array).__name__}; use wg.tensor()")
    if not (array.dtype.isnative and array.flags.aligned):
        raise DTypeError("a byte-swapped or misaligned array cannot be shared; use wg.tensor()")
    return _borrowed(array.view(np.ndarray))


def _borrowed(array: Array) -> Tensor:
    with recording(None):  # it is no constant, as its owner may write to it
        result = from_array(shared(array))
    alias_of(result).limit = Limit.FOREIGN
    unit = 1 if isinstance(array, DeviceArray) else array.itemsize
    result._strides = canonical(array.shape, [abs(stride) // unit for stride in array.strides])
    return result


def from_dlpack(source: Any, /) -> Tensor:
    """Like `from_numpy`, for anything with `__dlpack__`, such as a PyTorch tensor."""
    try:
        if source.__dlpack_device__()[0] == DLPACK_CUDA:
            return _borrowed(backend("cuda").from_dlpack(source))
        array = np.from_dlpack(source)
    except WingradError:
        raise
    except (AttributeError, BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"this {type(source).__name__} cannot be shared through DLPack: {error}"
        ) from error
    return from_numpy(array)


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """`data` as a tensor, sharing its memory and keeping its history where it can."""
    if isinstance(data, np.ndarray) and data.dtype.isnative and data.flags.aligned:
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Wingrad tensor."""
    return isinstance(obj, Tensor)


def _require_detached(self: Tensor) -> None:
    if self.requires_grad:
        raise AutogradError("a tensor that requires a gradient cannot leave Wingrad; use .detach()")


@register_method("numpy")
def _numpy(self: Tensor, *, force: bool = False) -> Array:
    """A read-only view, which keeps its values whatever is later written to the tensor."""
    if mode.grad_enabled and not force:
        _require_detached(self)
    if self.device != CPU and not force:
        raise DeviceError(f"NumPy cannot read a {self._spec}; copy it with .cpu() first")
    view = self._host_array().view()
    view.flags.writeable = False
    return view


@register_method("__array__")
def _as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(self.numpy(), dtype=dtype, copy=copy)


# NumPy turns `array + tensor` into these calls. The tensor's own operator keeps the gradient.
_REFLECTED = {
    "add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv", "power": "rpow",
    "floor_divide": "rfloordiv", "remainder": "rmod", "matmul": "rmatmul", "bitwise_and": "rand",
    "bitwise_or": "ror", "bitwise_xor": "rxor", "left_shift": "rlshift", "right_shift": "rrshift",
    "equal": "eq", "not_equal": "ne", "less": "gt", "less_equal": "ge", "greater": "lt",
    "greater_equal": "le",
}  # fmt: skip


@register_method("__array_ufunc__")
def _ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`np.exp(x)` and its kin give a tensor, as in PyTorch, and `array += x` writes the array."""
    if method == "__call__" and not options and ufunc.__name__ in _REFLECTED and self is inputs[1]:
        return getattr(self, f"__{_REFLECTED[ufunc.__name__]}__")(inputs[0])

    def for_numpy(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(for_numpy, value))
        return value.numpy() if isinstance(value, Tensor) else value

    options = {name: for_numpy(value) for name, value in options.items()}
    result = getattr(ufunc, method)(*for_numpy(inputs), **options)
    is_new = isinstance(result, np.ndarray | np.generic) and "out" not in options
    return tensor(result) if is_new and result.dtype.kind in "biuf" else result


@register_method("__dlpack__")
def _export(self: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    """Share this tensor's memory with a consumer, until the tensor is next written to.

    Consumers may write, while clones, snapshots and the tape may all hold the same array. So the
    tensor first moves to memory of its own, which costs one copy on its first export.
    """
    _require_detached(self)
    if not (copy or isinstance(self._current()._data, Symbol) or is_shared(self._data)):
        alias = alias_of(self)
        alias.cell.move(shared(alias.cell.data.copy(order="C" if alias.view else "K")))
    array = self._array()
    is_portable = _is_writable(array) and min(array.strides, default=0) >= 0
    if copy or not (is_portable and is_shared(array)):
        if copy is False:
            raise BufferError("a reversed or read-only view can be exported only as a copy")
        array = array.copy(order="K")
    return array.__dlpack__(**options)


@register_method("__dlpack_device__")
def _export_device(self: Tensor) -> tuple[int, int]:
    return self._array().__dlpack_device__()


@register_method("item")
def _item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    array = self._array()
    if array.size != 1:
        raise ShapeError(
            f"only a tensor with one element is a number or a truth value, not {self._spec}; "
            "reduce it first, with .sum(), .any() or .all(), or use .tolist()"
        )
    return on_host(array).item()


@register_method("__index__")
def _index(self: Tensor) -> int:
    if self.is_floating_point() or self.numel() != 1:
        raise DTypeError(f"only a tensor of one integer can be an index, not {self._spec}")
    return int(self.item())


@register_method("tolist")
def _tolist(self: Tensor) -> Any:
    """The values as nested lists of Python's numbers."""
    return self._host_array().tolist()


register_method("__bool__")(lambda self: bool(self.item()))
register_method("__int__")(lambda self: int(self.item()))
register_method("__float__")(lambda self: float(self.item()))


@register_method("__format__")
def _format(self: Tensor, format_spec: str) -> str:
    is_number = not self.shape and not isinstance(thawed(self._current()._data), Symbol)
    return format(self.item(), format_spec) if is_number else object.__format__(self, format_spec)


@register_method("__repr__")
def _repr(self: Tensor) -> str:
    data = thawed(self._current()._data)
    if isinstance(data, Symbol):
        return f"tensor(<symbolic {self._spec}>)"
    parts = [np.array2string(on_host(data), precision=4, separator=", ", prefix="tensor(")]
    if self.device != CPU:
        parts.append(f"device='{self.device}'")
    if data.size == 0 and data.ndim != 1:
        parts.append(f"size={self.shape}")
    if self.dtype is not DEFAULT_OF_KIND[self.dtype.kind]:
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append(f"grad_fn={self.grad_fn}" if self.grad_fn else "requires_grad=True")
    return f"tensor({', '.join(parts)})"


_INTERNAL = frozenset(Tensor.__annotations__)


def has_user_attributes(self: Tensor) -> bool:
    return not _INTERNAL.issuperset(self.__dict__)


def user_attributes(self: Tensor) -> dict[str, Any]:
    attributes = vars(self).copy()  # another thread's write adds or removes one
    return {name: attributes[name] for name in attributes if name not in _INTERNAL}


def _rebuild(
    kind: type[Tensor], array: Array, requires_grad: bool, device: DeviceLike = None
) -> Tensor:
    values = from_array(array).to(device).clone()
    result = object.__new__(kind)
    result._data, result._spec, result._requires_grad = values._data, values._spec, requires_grad
    return result


@register_method("__reduce__")
def _reduce(self: Tensor) -> tuple[Any, ...]:
    """A copy is a leaf of the same class, with no hooks and no tie to another tensor."""
    return (
        _rebuild,
        (type(self), self.numpy(force=True), self.requires_grad, str(self.device)),
        user_attributes(self),
    )


def initialize(leaf: Tensor, data: Tensor, requires_grad: bool) -> None:
    """Fill in a new tensor of any class, which shares the memory of `data`."""
    recorder = mode.recorder
    source = data if recorder is None else recorder.initial_value(data)
    is_recorded = recorder is not None and isinstance(thawed(source._data), Symbol)
    with recording(recorder if is_recorded else None):
        take_memory(leaf, source)
        if recorder is not None and is_recorded:
            recorder.adopt(leaf)
        leaf.requires_grad_(requires_grad)


@register_method("__init__")
def _init(self: Tensor, *data_or_size: Any, device: DeviceLike = None) -> None:
    is_tensor = len(data_or_size) == 1 and isinstance(data_or_size[0], Tensor)
    source = data_or_size[0] if is_tensor else from_data_or_size(data_or_size, float32, device)
    initialize(self, source, requires_grad=False)
    self._current()._take_history(source._current())


def _copy_tie(result: Tensor, source: Tensor, alias: Alias, memo: dict[int, Any]) -> None:
    """As in PyTorch, tensors that are copied together go on sharing memory, but parameters not."""
    if id(alias.cell) not in memo:
        with write_lock:
            values = alias.cell.whole()._snapshot().clone()
        memo[id(alias.cell)] = object.__new__(Tensor)
        initialize(memo[id(alias.cell)], values, requires_grad=False)
    whole = memo[id(alias.cell)]
    result._spec, result._strides = source._spec, source._strides
    result._requires_grad = source._requires_grad
    join(result, Alias(alias_of(whole).cell, alias.view))
    if mode.recorder is not None and isinstance(whole._data, Symbol):
        mode.recorder.adopt(result)


@register_method("__copy__")
def _copy(self: Tensor) -> Tensor:
    """`__reduce__` needs the values, which a traced tensor lacks."""
    result = object.__new__(type(self))
    initialize(result, self.detach().clone(), self.requires_grad)
    vars(result).update(user_attributes(self))
    return result


@register_method("__deepcopy__")
def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise AutogradError(
            "only a leaf can be deep-copied, not its history; use .detach().clone()"
        )
    result = memo[id(self)] = object.__new__(type(self))
    if type(self) is Tensor and (alias := (source := self._current())._alias):
        _copy_tie(result, source, alias, memo)
    else:
        initialize(result, self.detach().clone(), self.requires_grad)
    vars(result).update(deepcopy(user_attributes(self), memo))
    if type(self) is Tensor:  # as in PyTorch, the copy of a Parameter starts without a gradient
        result.grad = deepcopy(self.grad, memo)
    return result
