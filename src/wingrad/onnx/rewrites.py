"""The former home of `is_standard`."""

from wingrad.onnx.registry import is_standard

__all__ = ["is_standard"]
