"""Gradients: of tensors, of functions, and of operations that users define."""

from __future__ import annotations

from wingrad import pytorch
from wingrad.autograd import function
from wingrad.autograd.checking import gradcheck
from wingrad.autograd.function import Function
from wingrad.core.backward import backward, grad
from wingrad.core.mode import enable_grad, no_grad, set_grad_enabled
from wingrad.core.tensor import Tensor

__all__ = [
    "Function",
    "Variable",
    "backward",
    "enable_grad",
    "function",
    "grad",
    "gradcheck",
    "no_grad",
    "set_grad_enabled",
]


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:  # noqa: N802
    """A leaf on the memory of `data`, as older PyTorch programs make one."""
    return data.detach().requires_grad_(requires_grad)


pytorch.mirror(__name__)
