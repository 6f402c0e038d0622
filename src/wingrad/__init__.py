"""Wingrad: deep learning on Winograd convolution."""

__version__ = "0.1.0"
