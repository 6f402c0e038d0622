"""Wingrad's kernels inside another framework's models."""

from wingrad.interop.models import accelerate, restore

__all__ = ["accelerate", "restore"]
