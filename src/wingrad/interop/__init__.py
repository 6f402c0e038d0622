"""Wingrad's kernels inside another framework's models."""

from wingrad.interop.models import accelerate, explain, restore

__all__ = ["accelerate", "explain", "restore"]
