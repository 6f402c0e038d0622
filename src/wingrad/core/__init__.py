"""Element types, devices, ops, tensors and the backward pass."""

from wingrad.core import backward  # registers Tensor.backward

__all__ = ["backward"]
