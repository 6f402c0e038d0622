"""Wingrad's kernels inside another framework's models."""

from wingrad.interop.converting import from_torch
from wingrad.interop.models import accelerate, explain, restore

__all__ = ["accelerate", "explain", "from_torch", "restore"]
