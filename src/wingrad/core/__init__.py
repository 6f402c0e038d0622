"""Element types, devices, ops, tensors and the backward pass."""

from wingrad.core import backward, views  # they register methods of Tensor

__all__ = ["backward", "views"]
