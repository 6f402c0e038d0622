"""Further ways to make a tensor, such as PyTorch's classes that name a dtype: `LongTensor`."""

from __future__ import annotations

from typing import Any

from wingrad.core import dtype as dtypes
from wingrad.core.device import DeviceLike
from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor, register_method
from wingrad.core.views import alias_of
from wingrad.errors import ArgumentError, WriteError
from wingrad.ops.creation import from_data_or_size, full, linspace, tensor
from wingrad.ops.exchange import as_tensor
from wingrad.ops.tensor_types import TENSOR_TYPES, TensorType, type_name

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "asarray",
    "detach",
    "logspace",
    "scalar_tensor",
]

BoolTensor = TENSOR_TYPES["torch.BoolTensor"]
ByteTensor = TENSOR_TYPES["torch.ByteTensor"]
CharTensor = TENSOR_TYPES["torch.CharTensor"]
DoubleTensor = TENSOR_TYPES["torch.DoubleTensor"]
FloatTensor = TENSOR_TYPES["torch.FloatTensor"]
HalfTensor = TENSOR_TYPES["torch.HalfTensor"]
IntTensor = TENSOR_TYPES["torch.IntTensor"]
LongTensor = TENSOR_TYPES["torch.LongTensor"]
ShortTensor = TENSOR_TYPES["torch.ShortTensor"]


@register_method("type")
def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Tensor | str:
    """Cast to a dtype, or to a type such as `LongTensor` or its name. Without one, that name."""
    if dtype is None:
        return type_name(self.dtype, self.device.type)
    kind = FloatTensor if dtype is Tensor else TENSOR_TYPES.get(dtype, dtype)
    if isinstance(kind, str):
        raise ArgumentError(f"there is no tensor type {kind!r}; pass a dtype, such as wg.float32")
    if not isinstance(kind, TensorType):
        return self.to(kind)
    return self.to(None if kind.device_type == self.device.type else kind.device_type, kind.dtype)


@register_method("new")
def _new(self: Tensor, *data_or_size: Any, device: DeviceLike = None) -> Tensor:
    """A tensor of this one's dtype and device, from data or, as zeros, from sizes."""
    return from_data_or_size(data_or_size, self.dtype, self.device if device is None else device)


@register_method("bfloat16")
def _bfloat16(self: Tensor, **options: Any) -> Tensor:
    """Raises, and names the way to multiply in bfloat16."""
    return self.to(dtypes.bfloat16, **options)


def detach(input: Tensor) -> Tensor:
    """The same memory, off the tape."""
    return input.detach()


@register_method("detach_")
def _detach_(self: Tensor) -> Tensor:
    """Make this tensor a leaf that requires no gradient."""
    own = self._current()
    if own._alias is not None and alias_of(own).base is not None:
        raise WriteError("a view cannot be detached in place; use x = x.detach()")
    own._take_edge(None)
    return self.requires_grad_(False)


def scalar_tensor(s: float, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """A tensor without dimensions, in float32 unless `dtype` is given, even for an integer."""
    return full((), s, dtype=dtype or dtypes.float32, **options)


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`as_tensor`, or with `copy=True` a tensor on memory of its own."""
    result = (tensor if copy else as_tensor)(obj, dtype=dtype, device=device)
    return result.requires_grad_() if requires_grad else result


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """`base` to `steps` powers that are evenly spaced from `start` to `end`."""
    if dtype is not None and not dtypes.as_dtype(dtype).is_floating_point:
        start, end = int(start), int(end)
    powers = base ** linspace(start, end, steps, dtype=dtypes.float64, **options)
    return powers.to(dtype or dtypes.float32).requires_grad_(requires_grad)
