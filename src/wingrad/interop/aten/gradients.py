"""Backward operators that Wingrad's own gradient rules compute."""

from __future__ import annotations

from collections.abc import Callable

from wingrad.core import backward
from wingrad.core.mode import grad_mode
from wingrad.core.tensor import Tensor


def pulled_back(grad: Tensor, function: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    """The gradients of `function(*inputs)`. A graph drops what they do not read of that call."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    with grad_mode(True):
        result = function(*leaves)
    found = backward.grad(result, leaves, grad.reshape(result.shape), allow_unused=True)
    pairs = zip(inputs, found, strict=True)
    return [x.new_zeros(x.shape) if gradient is None else gradient for x, gradient in pairs]
