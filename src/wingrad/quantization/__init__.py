"""Post-training quantisation to int8, as an edit of the model's ONNX graph."""

from wingrad.quantization.modules import quantize

__all__ = ["quantize"]
