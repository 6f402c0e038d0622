"""Folding a batch norm into the layer before it, by hand. A traced function does so itself."""

from __future__ import annotations

from copy import deepcopy
from typing import TypeVar

from wingrad.core.mode import no_grad
from wingrad.errors import ArgumentError
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter

Layer = TypeVar("Layer", bound=Module)


@no_grad()
def fuse_conv_bn_eval(conv: Layer, bn: Module, transpose: bool = False) -> Layer:
    """A new convolution that computes `bn(conv(x))`. `transpose` says that it is transposed."""
    if conv.training or bn.training or bn.running_var is None:
        raise ArgumentError("to be fused, both layers need eval mode, and the norm its statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    weight, kernel = conv.weight, [1] * (conv.weight.ndim - 2)
    if transpose:  # its shape is (groups * inputs, outputs, ...)
        by_group = weight.unflatten(0, (conv.groups, -1))
        weight = (by_group * scale.reshape(conv.groups, 1, -1, *kernel)).flatten(0, 1)
    else:
        weight = weight * scale.reshape(-1, 1, *kernel)
    fused, is_trained = deepcopy(conv), conv.weight.requires_grad
    fused.weight = Parameter(weight, is_trained)
    fused.bias = Parameter(bias if bn.bias is None else bias + bn.bias, is_trained)
    return fused


def fuse_linear_bn_eval(linear: Layer, bn: Module) -> Layer:
    """A new linear layer that computes `bn(linear(x))`, for an `x` of two dimensions."""
    return fuse_conv_bn_eval(linear, bn)
