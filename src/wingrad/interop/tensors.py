"""Which PyTorch tensors the kernels may read, and views of them in both directions."""

from __future__ import annotations

import numpy as np
import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from wingrad.backends.cpu.kernels import in_order
from wingrad.backends.cpu.views import Order
from wingrad.core.op import Array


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


def as_array(tensor: torch.Tensor) -> Array:
    # Not `.numpy()`, after which the tensor could never be resized.
    return np.from_dlpack(tensor.detach())


def as_tensor(array: Array, order: Order) -> torch.Tensor:
    """A kernel's result, copied only if its axes do not lie in this order."""
    return torch.from_numpy(in_order(array, order))
