"""Activation functions."""

from __future__ import annotations

import math

from wingrad.onnx.exporters.draft import EXPORTERS, Draft, Wire, exporter
from wingrad.ops import activations
from wingrad.ops.activations import _GELU_CUBIC, _GELU_SCALE

EXPORTERS.update(
    {
        activations.SIGMOID: lambda g, x: g.add("Sigmoid", x),
        activations.TANH: lambda g, x: g.add("Tanh", x),
        activations.SILU: lambda g, x: x * g.add("Sigmoid", x),
        activations.HARDSWISH: lambda g, x: g.add("HardSwish", x),
        activations.HARDTANH: lambda g, x, min_val, max_val: g.add("Clip", x, min_val, max_val),
        activations.SOFTMAX: lambda g, x, axis: g.add("Softmax", x, axis=axis),
        activations.LOG_SOFTMAX: lambda g, x, axis: g.add("LogSoftmax", x, axis=axis),
    }
)


@exporter(activations.RELU)
def _relu(g: Draft, x: Wire) -> Wire:
    return g.add("Relu", x) if x.dtype.is_floating_point else g.add("Max", x.widened(), 0)


@exporter(activations.LEAKY_RELU)
def _leaky_relu(g: Draft, x: Wire, *, negative_slope: float) -> Wire:
    return g.add("LeakyRelu", x, alpha=negative_slope)


@exporter(activations.GELU)
def _gelu(g: Draft, x: Wire, *, approximate: str) -> Wire:
    """In the forms that runtimes recognise and fuse."""
    if approximate == "tanh":
        step = g.add("Tanh", (x + g.add("Pow", x, 3) * _GELU_CUBIC) * _GELU_SCALE)
    else:
        step = g.add("Erf", x / math.sqrt(2))
    return x * (step + 1) * 0.5
