"""Folding a batch norm into the layer before it, for good. `wg.function` does so unasked."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, TypeVar

from wingrad.core.mode import no_grad
from wingrad.errors import ArgumentError
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_linear_bn_eval"]

_Layer = TypeVar("_Layer", bound=Module)


def fuse_conv_bn_eval(conv: _Layer, bn: Any, transpose: bool = False) -> _Layer:
    """A copy of `conv` that computes `bn(conv(x))`. `transpose` is for a transposed convolution."""
    if conv.training or bn.training or bn.running_mean is None:
        raise ArgumentError("folding needs both layers in eval mode, and running statistics")
    with no_grad():
        scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
        bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
        bias = bias if bn.bias is None else bias + bn.bias
        # A transposed convolution's weight is (groups * inputs, outputs of a group, ...).
        groups, taps = getattr(conv, "groups", 1), (1,) * (conv.weight.ndim - 2)
        scale = scale.view(groups, *((1, -1) if transpose else (-1, 1)), *taps)
        weight = (conv.weight.unflatten(0, (groups, -1)) * scale).flatten(0, 1)
    fused = deepcopy(conv)
    fused.weight = Parameter(weight.to(conv.weight.dtype), conv.weight.requires_grad)
    fused.bias = Parameter(bias.to(conv.weight.dtype), conv.weight.requires_grad)
    return fused


def fuse_linear_bn_eval(linear: _Layer, bn: Any) -> _Layer:
    """A copy of `linear` that computes `bn(linear(x))`."""
    return fuse_conv_bn_eval(linear, bn)
