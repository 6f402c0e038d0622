"""ONNX in and out."""

from wingrad import pytorch
from wingrad.onnx.backend import Backend
from wingrad.onnx.exporting import export
from wingrad.onnx.module import load

__all__ = ["Backend", "export", "load"]


pytorch.mirror(__name__)
