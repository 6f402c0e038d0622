"""Which PyTorch tensors the kernels may read, and views of them in both directions."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from wingrad.backends.cpu.kernels import in_order
from wingrad.backends.cpu.views import Order
from wingrad.core import dtype as dtypes
from wingrad.core.op import Array
from wingrad.errors import DTypeError

_DTYPES = {
    getattr(torch, each.name): each
    for each in vars(dtypes).values()
    if isinstance(each, dtypes.DType)
}
_SERVED = {
    torch.float32,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
}


def is_eager() -> bool:
    """False while PyTorch records or transforms its ops: it would not see Wingrad's work."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether this is float32 values in main memory, with no behaviour of its own."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and torch._C._has_storage(tensor)
        and not (tensor.is_nested or tensor.is_neg() or tensor._is_zerotensor())
    )


def is_served(tensor: torch.Tensor) -> bool:
    """Whether a compiled graph computes with such a tensor, which may be a fake one."""
    # Python's floats enter a graph as float64 tensors without dimensions.
    has_dtype = tensor.dtype in _SERVED or (tensor.dtype is torch.float64 and not tensor.ndim)
    is_strided = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_neg())
    return has_dtype and is_strided and tensor.device.type == "cpu"


def dtype_of(dtype: torch.dtype) -> dtypes.DType:
    if dtype not in _DTYPES:
        raise DTypeError(f"Wingrad has no {dtype}")
    return _DTYPES[dtype]


def hint(size: Any) -> int:
    """A symbolic size's number in the call that was traced, for which it takes no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    return int(size.node.shape_env.optimization_hint(size.node.expr, fallback=1 << 10))


def is_zero(size: Any) -> bool:
    return not isinstance(size, torch.SymInt) and size == 0


def dense_order(tensor: torch.Tensor) -> Order | None:
    """Its axes from the outermost in memory, or None if it has gaps or overlaps."""
    shape, strides = [*map(hint, tensor.shape)], [*map(hint, tensor.stride())]
    order, step = sorted(range(len(shape)), key=lambda axis: -strides[axis]), 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != step and 0 not in shape:
            return None
        step *= shape[axis]
    return tuple(order)


class Memory:
    """A tensor's memory, for NumPy to read. It lasts as long as `owner`.

    Unlike `.numpy()` and DLPack, this asks for no right to write, which would stop the tensor from
    being resized, and would count as a write to a weight that is being watched.
    """

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, tensor: torch.Tensor, owner: object = None) -> None:
        dtype = dtype_of(tensor.dtype).numpy
        self.owner, self.__array_interface__ = (
            owner,
            {
                "version": 3,
                "data": (tensor.const_data_ptr(), False),
                "typestr": dtype.str,
                "shape": tuple(tensor.shape),
                "strides": tuple([stride * dtype.itemsize for stride in tensor.stride()]),
            },
        )


def as_array(tensor: torch.Tensor) -> Array:
    return np.asarray(Memory(tensor, tensor.untyped_storage()))


def as_tensor(array: Array, order: Order) -> torch.Tensor:
    """A kernel's result, copied only if its axes do not lie in this order."""
    return torch.from_numpy(in_order(array, order))
